"""Chooses a placement for each tensor of a function, along one mesh axis at a time."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Any

from xdsl.ir import Operation, SSAValue

from xtir.dialects import relax
from xtir.dialects.support.errors import XtirError, warn
from xtir.dialects.support.names import name_of
from xtir.dialects.relax import distributed, sizes, types
from xtir.dialects.relax.function import outputs_of
from xtir.dialects.relax.meshes import Mesh, Sharding
from xtir.dialects.relax.splits import Split, matching
from xtir.dialects.kernels.rewriting import walk
from xtir.passes.dist.support.shards import Computation, Shard
from xtir.passes.relax.support.graphs import Graphs


@dataclass(eq=False)
class Node:
    """A tensor, wherever tuples carry it."""

    name: str
    type: relax.TensorType
    sharding: Sharding
    is_fixed: bool
    is_local: bool = False
    """Each rank has its own, so it has no placement."""
    wanted: set[int | None] = field(default_factory=set)
    """The axes that its uses want split along the current mesh axis."""

    @property
    def agreed(self) -> int | None:
        return next(iter(self.wanted)) if len(self.wanted) == 1 else None


def tensors(type: Any) -> list[relax.TensorType]:
    return [leaf for leaf in types.leaves(type) if isinstance(leaf, relax.TensorType)]


def _moves(op: relax.MatchCastOp) -> bool:
    return types.shardings(op.result.type) not in ([], types.shardings(op.source.type))


def _title(op: Computation) -> str:
    return op.OPERATOR.name if isinstance(op, relax.OperatorOp) else op.callee.data


class Placer:
    """Forwards, an op takes the split that fits its sharded operands. Backwards, an op that took none takes
    the one that all uses of its result want, and at last so does a parameter with no placement."""

    def __init__(self, graph: relax.FuncOp, mesh: Mesh, graphs: Graphs) -> None:
        self.graph, self.mesh, self.whole = graph, mesh, Sharding.replicated(mesh)
        self.nodes: dict[SSAValue, list[Node]] = {}
        self.shards: dict[Operation, Shard] = {}
        self.ops = walk(graph.body.block)
        for argument in graph.args:
            self._define(argument, is_fixed=False)
            for node in self.nodes[argument]:
                node.is_fixed = node.type.sharding is not None
        self._read(graph.body.block.ops, graphs)
        for axis in (axis for axis, parts in enumerate(mesh.shape) if parts > 1):
            self.axis = axis
            self._sweep()

    def _define(self, value: SSAValue, is_fixed: bool, is_local: bool = False) -> None:
        name = name_of(value, "a tensor")
        self.nodes[value] = [
            Node(name, type, self.whole if is_local else type.sharding or self.whole, is_fixed, is_local)
            for type in tensors(value.type)
        ]

    def _read(self, ops: Any, graphs: Graphs) -> None:
        for op in ops:
            for region in op.regions:
                self._read(region.ops, graphs)
            given = [node for operand in op.operands for node in self.nodes[operand]]
            is_local = any(node.is_local for node in given)
            match op:
                case relax.ItemOp(source=SSAValue(type=relax.TupleType(data=fields))):
                    start = sum(len(tensors(field)) for field in fields[: op.index.data])
                    self.nodes[op.result] = given[start : start + len(tensors(op.result.type))]
                case relax.MatchCastOp() if _moves(op):
                    self._define(op.result, True, is_local)
                case relax.TupleOp() | relax.MatchCastOp() | relax.ToVDeviceOp():
                    self.nodes[op.results[0]] = given
                case distributed.ToLocalOp() | distributed.CollectiveOp():
                    self._define(op.result, True, True)
                case distributed.PlacingOp() if is_local:
                    raise XtirError(
                        f"each rank has its own {given[0].name}; use R.dist.to_global to place it", op
                    )
                case distributed.DistributedOp():
                    self._define(op.result, True)
                    if isinstance(op, distributed.AnnotateShardingOp) and given[0] in self._open():
                        given[0].sharding, given[0].is_fixed = op.sharding, True
                case relax.IfOp():
                    given += [node for region in op.regions for node in self.nodes[outputs_of(region)[0]]]
                    self._define(op.result, True, any(node.is_local for node in given))
                case relax.OperatorOp() | relax.CallTIROp() if not is_local:
                    self._define(op.result, False)
                    self.shards[op] = Shard(op, self.mesh, graphs)
                case _ if op.results:
                    self._define(op.results[0], True, is_local)
                    for node in self.nodes[op.results[0]]:
                        node.sharding = self.whole

    def _open(self) -> list[Node]:
        return [node for argument in self.graph.args for node in self.nodes[argument] if not node.is_fixed]

    def required(self, op: Operation, number: int) -> list[Sharding]:
        """The placement that an op needs of each tensor in an operand; none if it takes what it gets."""
        nodes, parent = self.nodes[op.operands[number]], op.parent_op()
        if op in self.shards:
            return [self.shards[op].operand(number)] * len(nodes)
        if isinstance(op, relax.ReturnOp):
            return [type.sharding or self.whole for type in tensors(self.graph.result_type)]
        if isinstance(op, relax.OutputOp) and parent is not None:
            return [node.sharding for node in self.nodes[parent.results[0]]]
        if isinstance(op, distributed.PlacingOp | relax.MatchCastOp):
            return [] if (own := self.nodes[op.result]) == nodes else [node.sharding for node in own]
        if isinstance(op, distributed.ToLocalOp):
            return [op.given.sharding or self.whole]
        passes_on = isinstance(op, relax.TupleOp | relax.ItemOp | relax.ToVDeviceOp)
        return [] if passes_on else [self.whole] * len(nodes)

    def _at(self, node: Node) -> int | None:
        return node.sharding.placement[self.axis]

    def _put(self, nodes: Sequence[Node], axes: Sequence[int | None]) -> None:
        for node, axis in zip(nodes, axes):
            node.sharding = node.sharding.along(self.axis, axis)

    def _fits(self, node: Node, axis: int | None) -> bool:
        extent = None if axis is None else node.type.shape[axis].constant
        return (
            extent is None or axis is None or extent % node.sharding.along(self.axis, axis).parts(axis) == 0
        )

    def _sweep(self) -> None:
        for node in (node for nodes in self.nodes.values() for node in nodes):
            node.wanted.clear()
        for op in self.ops:
            if op in self.shards:
                self._forward(self.shards[op])
            elif isinstance(op, distributed.AnnotateShardingOp):
                self._check_annotation(op)
        for op in reversed(self.ops):
            if op in self.shards:
                self._backward(self.shards[op])
            for number, operand in enumerate(op.operands):
                for node, sharding in zip(self.nodes[operand], self.required(op, number)):
                    is_moved = isinstance(op, distributed.RedistributeOp) and node in self._open()
                    node.wanted.add(None if is_moved else sharding.placement[self.axis])
        for node in (node for node in self._open() if self._fits(node, node.agreed)):
            self._put([node], [node.agreed])

    def _check_annotation(self, op: distributed.AnnotateShardingOp) -> None:
        (source,), (result,) = self.nodes[op.source], self.nodes[op.result]
        if None not in (axes := (self._at(source), self._at(result))) and axes[0] != axes[1]:
            raise XtirError(
                f"{source.name} is sharded on axis {axes[0]} along mesh axis {self.axis}, which "
                f"conflicts with this annotation of axis {axes[1]}; use R.dist.redistribute to move it",
                op,
            )

    def _forward(self, shard: Shard) -> None:
        op, results = shard.op, self.nodes[shard.op.result]
        operands = [next(iter(self.nodes[operand]), None) for operand in op.operands]
        axes, stated = [node and self._at(node) for node in operands], list(map(self._at, results))
        if set(axes) | set(stated) == {None}:
            return
        splits = shard.splits(self.axis)
        for number, (node, axis) in enumerate(zip(operands, axes)):
            if node and axis is not None and all(split.operands[number] != axis for split in splits):
                axes[number] = None
                message = f"{_title(op)} needs all of axis {axis} of {node.name}, so every rank gathers it"
                warn(message, op)
        if set(axes) <= {None}:
            split = next(
                (s for s in splits if list(s.results) == stated and not s.misfit and not s.combiner), None
            )
        else:
            split = self._chosen(shard, matching(splits, axes), operands, axes)
        if split is not None:
            shard.take(self.axis, split)
            self._put(results, stated if split.combiner else split.results)

    def _chosen(
        self, shard: Shard, found: list[Split], operands: Sequence[Any], axes: Sequence[Any]
    ) -> Split:
        title, parts = _title(shard.op), self.mesh.shape[self.axis]
        sharded = [f"{node.name} on axis {axis}" for node, axis in zip(operands, axes) if axis is not None]
        if not found:
            raise XtirError(
                f"the shardings of {title} conflict: mesh axis {self.axis} splits {' and '.join(sharded)}; "
                "use R.dist.redistribute on one of them",
                shard.op,
            )
        split = min(found, key=lambda split: split.misfit is not None)
        if split.misfit is not None:
            is_result, number, axis = split.misfit
            node = self.nodes[shard.op.result][number] if is_result else operands[number]
            extent = sizes.show((shard.results if is_result else shard.operands)[number].shape[axis])
            raise XtirError(
                f"{title} with {sharded[0]} sharded would split axis {axis} of {node.name}, but its extent "
                f"{extent} does not divide into {parts} equal shards; use R.dist.redistribute first",
                shard.op,
            )
        return split

    def _backward(self, shard: Shard) -> None:
        results, taken = self.nodes[shard.op.result], shard.taken.get(self.axis)
        wanted = tuple(node.agreed for node in results)
        if set(wanted) == {None} or not all(map(self._fits, results, wanted)):
            return
        if taken is None and set(map(self._at, results)) == {None}:
            found = (s for s in shard.splits(self.axis) if s.results == wanted and not s.misfit)
            if (split := next(found, None)) is not None:
                shard.take(self.axis, split)
                self._put(results, wanted)
        elif taken is not None and taken.combiner and self._at(results[0]) is None:
            self._put(results, wanted)
