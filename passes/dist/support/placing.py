"""Chooses a placement for each tensor of a function, along one mesh axis at a time.

Forwards, an op takes the split that fits its sharded operands. Backwards, an op that took none takes the one
that all uses of its result want, and at last so does a parameter with no placement.
"""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Iterable, Sequence

from xdsl.ir import Operation, SSAValue

from xtir.dialects import relax
from xtir.dialects.kernels.rewriting import walk
from xtir.dialects.relax import distributed, sizes
from xtir.dialects.relax.meshes import Mesh
from xtir.dialects.relax.splits import Misfit, Split, matching
from xtir.dialects.support.errors import XtirError, warn
from xtir.passes.dist.support.placements import Node, Placements
from xtir.passes.dist.support.shards import Computation, Shard
from xtir.passes.relax.support.graphs import Graphs


def choose_placements(graph: relax.FuncOp, mesh: Mesh, graphs: Graphs) -> Placements:
    """The function is not changed."""
    placements = Placements(graph, mesh, graphs)
    for mesh_axis in mesh.splitting_axes:
        _Sweep(placements, mesh_axis).run()
    return placements


def _title(op: Computation) -> str:
    """What a message calls the op."""
    if isinstance(op, relax.OperatorOp):
        return op.OPERATOR.name
    return op.callee.data


def _any_split(axes: Iterable[int | None]) -> bool:
    return any(axis is not None for axis in axes)


class _Sweep:
    """Places the tensors along one mesh axis. An `axis` is one of a tensor, or None for "replicated"."""

    def __init__(self, placements: Placements, mesh_axis: int) -> None:
        self.placements = placements
        self.nodes = placements.nodes
        self.mesh_axis = mesh_axis
        self.wanted: dict[Node, set[int | None]] = defaultdict(set)
        """The axes that the uses of each tensor want split."""

    def run(self) -> None:
        graph = self.placements.graph
        shards = self.placements.shards
        ops = walk(graph.body.block)
        for op in ops:
            if op in shards:
                self._forward(shards[op])
            elif isinstance(op, distributed.AnnotateShardingOp):
                self._check_annotation(op)
        for op in reversed(ops):
            if op in shards:
                self._backward(shards[op])
            self._note_wanted_axes(op)
        for argument in graph.args:
            for node in self.nodes[argument]:
                axis = self._agreed_axis(node)
                if node.is_open and self._divides(node, axis):
                    self._place([node], [axis])

    def _split_axis(self, node: Node) -> int | None:
        return node.sharding.placement[self.mesh_axis]

    def _place(self, nodes: Sequence[Node], axes: Sequence[int | None]) -> None:
        for node, axis in zip(nodes, axes):
            node.sharding = node.sharding.along(self.mesh_axis, axis)

    def _check_annotation(self, op: distributed.AnnotateShardingOp) -> None:
        (source,) = self.nodes[op.source]
        (result,) = self.nodes[op.result]
        present = self._split_axis(source)
        annotated = self._split_axis(result)
        if present is not None and annotated is not None and present != annotated:
            raise XtirError(
                f"{source.name} is sharded on axis {present} along mesh axis {self.mesh_axis}, which "
                f"conflicts with this annotation of axis {annotated}; use R.dist.redistribute to move it",
                op,
            )

    def _forward(self, shard: Shard) -> None:
        """Split an op as its operands are split, or else as its type says that its results are."""
        results = self.nodes[shard.op.result]
        stated_axes = tuple(self._split_axis(node) for node in results)
        operand_axes = [self._operand_axis(operand) for operand in shard.op.operands]
        if not _any_split(operand_axes) and not _any_split(stated_axes):
            return
        usable_axes = self._usable_axes(shard, operand_axes)
        if not _any_split(usable_axes):
            self._split_for_results(shard, stated_axes)
            return
        split = self._split_for_operands(shard, usable_axes)
        shard.take(self.mesh_axis, split)
        if split.combiner is None:
            self._place(results, split.results)

    def _operand_axis(self, operand: SSAValue) -> int | None:
        nodes = self.nodes[operand]
        if not nodes:
            return None
        return self._split_axis(nodes[0])

    def _usable_axes(self, shard: Shard, operand_axes: Sequence[int | None]) -> list[int | None]:
        """An axis that the op needs whole gets a warning, and becomes None."""
        splits = shard.splits(self.mesh_axis)
        usable = list(operand_axes)
        for number, axis in enumerate(operand_axes):
            if axis is None or any(split.operands[number] == axis for split in splits):
                continue
            usable[number] = None
            name = self.nodes[shard.op.operands[number]][0].name
            message = f"{_title(shard.op)} needs all of axis {axis} of {name}, so every rank gathers it"
            warn(message, shard.op)
        return usable

    def _split_for_operands(self, shard: Shard, axes: Sequence[int | None]) -> Split:
        """The first split that takes the sharded operands as they are. It is an error if there is none."""
        candidates = matching(shard.splits(self.mesh_axis), axes)
        misfits: list[Misfit] = []
        for split in candidates:
            if split.misfit is None:
                return split
            misfits.append(split.misfit)

        sharded: list[str] = []
        for operand, axis in zip(shard.op.operands, axes):
            if axis is not None:
                sharded.append(f"{self.nodes[operand][0].name} on axis {axis}")
        if misfits:
            raise self._does_not_divide(shard, sharded[0], misfits[0])
        raise XtirError(
            f"the shardings of {_title(shard.op)} conflict: mesh axis {self.mesh_axis} splits "
            f"{' and '.join(sharded)}; use R.dist.redistribute on one of them",
            shard.op,
        )

    def _does_not_divide(self, shard: Shard, sharded: str, misfit: Misfit) -> XtirError:
        op = shard.op
        if misfit.is_result:
            node = self.nodes[op.result][misfit.number]
            type = shard.result_types[misfit.number]
        else:
            node = self.nodes[op.operands[misfit.number]][0]
            type = shard.operand_types[misfit.number]
        assert isinstance(type, relax.TensorType)
        extent = sizes.show(type.shape[misfit.axis])
        parts = shard.mesh.shape[self.mesh_axis]
        return XtirError(
            f"{_title(op)} with {sharded} sharded would split axis {misfit.axis} of {node.name}, but its "
            f"extent {extent} does not divide into {parts} equal shards; use R.dist.redistribute first",
            op,
        )

    def _split_for_results(self, shard: Shard, axes: tuple[int | None, ...]) -> None:
        """Take the first split that gives results with these axes split, if there is one."""
        for split in shard.splits(self.mesh_axis):
            if split.results == axes and split.misfit is None and split.combiner is None:
                shard.take(self.mesh_axis, split)
                self._place(self.nodes[shard.op.result], axes)
                return

    def _backward(self, shard: Shard) -> None:
        """Split the results of an op as their uses want, if they are still replicated."""
        results = self.nodes[shard.op.result]
        wanted_axes = tuple(self._agreed_axis(node) for node in results)
        if not _any_split(wanted_axes) or _any_split(self._split_axis(node) for node in results):
            return
        if not all(self._divides(node, axis) for node, axis in zip(results, wanted_axes)):
            return
        taken = shard.taken.get(self.mesh_axis)
        if taken is None:
            self._split_for_results(shard, wanted_axes)
        elif taken.combiner is not None:
            # The partial results then combine in a reduce-scatter, and not in an all-reduce.
            self._place(results, wanted_axes)

    def _note_wanted_axes(self, op: Operation) -> None:
        for number, operand in enumerate(op.operands):
            for node, sharding in zip(self.nodes[operand], self.placements.required(op, number)):
                if isinstance(op, distributed.RedistributeOp) and node.is_open:
                    # The program asks for a move here, so the parameter does not start where it ends.
                    self.wanted[node].add(None)
                else:
                    self.wanted[node].add(sharding.placement[self.mesh_axis])

    def _agreed_axis(self, node: Node) -> int | None:
        """The axis that all uses of a tensor want split, if they agree."""
        if len(self.wanted[node]) != 1:
            return None
        (axis,) = self.wanted[node]
        return axis

    def _divides(self, node: Node, axis: int | None) -> bool:
        """Whether a split of `axis` gives equal shards. A symbolic extent is checked by the call."""
        if axis is None:
            return True
        extent = node.type.shape[axis].constant
        parts = node.sharding.along(self.mesh_axis, axis).parts(axis)
        return extent is None or extent % parts == 0
