"""Makes the function of all ranks into that of one, with only the collectives that MPI has."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
from xdsl.ir import SSAValue
from xdsl.pattern_rewriter import PatternRewriter

from xtir.dialects import relax
from xtir.dialects.core import edits
from xtir.dialects.index import Expr
from xtir.dialects.index.expr import product
from xtir.dialects.kernels.emitter import Emitter
from xtir.dialects.kernels.rewriting import replace_value
from xtir.dialects.relax import distributed
from xtir.dialects.relax.distributed import CollectiveOp, tensor_of
from xtir.dialects.relax.meshes import Mesh
from xtir.dialects.support.errors import XtirError
from xtir.passes.dist.support.base import MeshPass
from xtir.passes.manager.patterns import OpPattern, apply_patterns
from xtir.passes.relax.support.graphs import Graphs, emit_constant, erase_unused_constant


def _must_combine_locally(op: CollectiveOp) -> bool:
    """MPI has no 16-bit floats, and leaves open what min and max make of a NaN."""
    return op.COMBINES and (op.given.dtype.bits < 32 or op.combiner in ("min", "max"))


def _is_legal(op: CollectiveOp) -> bool:
    """Whether it is left to MPI as it is."""
    if op.parts == 1 or isinstance(op, distributed.ReplicaToShardOp) or _must_combine_locally(op):
        return False
    return op.axis == 0 and op.combiner != "avg"


class _Lowering:
    """Emits, before a collective, what one rank does in its place."""

    def __init__(self, op: CollectiveOp, rank: int) -> None:
        self.op = op
        self.emitter = Emitter.before(op)
        self.coordinate = op.mesh.data.coordinate(rank, op.mesh_axis.data)
        self.uses_rank = False

    def emit(self) -> SSAValue:
        op = self.op
        if op.parts == 1:
            return op.source
        if isinstance(op, distributed.ReplicaToShardOp):
            return self._own_part(op.source)
        if _must_combine_locally(op):
            return self._gather_and_combine()
        if op.combiner != "avg":
            return self._exchange(op.combiner)
        total = self._exchange("sum")
        count = emit_constant(self.emitter, np.array(op.parts, op.given.dtype.numpy))
        return relax.emit_operator(self.emitter, "divide", total, count)

    def _own_part(self, tensor: SSAValue) -> SSAValue:
        """This rank's part of a tensor, along the axis of the op."""
        self.uses_rank = True
        axis = self.op.axis
        constant = relax.array_of(tensor)
        if constant is not None:
            parts = np.split(constant.require(), self.op.parts, axis)
            return emit_constant(self.emitter, parts[self.coordinate])
        length = self.op.made.shape[axis]
        begin = length * self.coordinate
        end = length * (self.coordinate + 1)
        return relax.emit_operator(
            self.emitter, "strided_slice", tensor, axes=[axis], begin=[begin], end=[end], assume_inbound=True
        )

    def _gather_and_combine(self) -> SSAValue:
        """Stack the tensors of all ranks along a new first axis, and reduce that with an operator."""
        op = self.op
        layer = self._reshape(op.source, [1, *op.given.shape])
        stack = self.emitter.value(distributed.AllGatherOp.get(layer, op.mesh.data, op.mesh_axis.data))
        reduction = "mean" if op.combiner == "avg" else op.combiner
        total = relax.emit_operator(self.emitter, reduction, stack, axis=[0])
        if op.scatters:
            return self._own_part(total)
        return total

    def _exchange(self, combiner: str) -> SSAValue:
        """MPI joins and cuts memory, so the ranks' parts must lie along the first axis while it works."""
        op = self.op
        if op.axis == 0:
            return self._on_first_axis(op.source, combiner)
        shard = op.given if op.gathers else op.made
        outer = product(shard.shape[: op.axis])
        inner = product(shard.shape[op.axis :])
        if op.gathers:
            matrix = self._reshape(op.source, [outer, inner])
            gathered = self._on_first_axis(matrix, combiner)
            result = self._swap_outer_axes(gathered, [op.parts, outer, inner])
        else:
            parts_first = self._swap_outer_axes(op.source, [outer, op.parts, inner])
            matrix = self._reshape(parts_first, [outer * op.parts, inner])
            result = self._on_first_axis(matrix, combiner)
        return self._reshape(result, op.made.shape)

    def _on_first_axis(self, tensor: SSAValue, combiner: str) -> SSAValue:
        """A collective of the same kind and among the same ranks, on the first axis of `tensor`."""
        op = self.op
        return self.emitter.value(op.get(tensor, op.mesh.data, op.mesh_axis.data, axis=0, combiner=combiner))

    def _reshape(self, tensor: SSAValue, shape: Sequence[Expr | int]) -> SSAValue:
        if tensor_of(tensor).shape == tuple(shape):
            return tensor
        return relax.emit_operator(self.emitter, "reshape", tensor, shape=tuple(shape), allowzero=True)

    def _swap_outer_axes(self, tensor: SSAValue, shape: Sequence[Expr | int]) -> SSAValue:
        """View `tensor` in a shape of three axes and swap the first two, unless that moves no element."""
        if 1 in shape[:2]:
            return tensor
        return relax.emit_operator(self.emitter, "permute_dims", self._reshape(tensor, shape), axes=(1, 0, 2))


@dataclass
class _LowerCollective(OpPattern[CollectiveOp]):
    root = CollectiveOp
    graph: relax.FuncOp
    spmd: distributed.Spmd
    rank: int

    def rewrite(self, op: CollectiveOp, rewriter: PatternRewriter) -> None:
        if _is_legal(op):
            return
        source = op.source
        lowering = _Lowering(op, self.rank)
        result = lowering.emit()
        result.name_hint = result.name_hint or op.result.name_hint
        replace_value(op.result, result)
        rewriter.erase(op)
        erase_unused_constant(source)
        if lowering.uses_rank:
            for_rank = self.spmd._replace(rank=self.rank)
            edits.set_attribute(self.graph, distributed.SPMD, for_rank.attribute())


@dataclass(frozen=True)
class LowerToRank(MeshPass):
    """Specializes the result of `lower-dist-ir` for one `rank`, which keeps only its part of each constant.

    What remains are collectives on the first axis, which sum or multiply elements of at least 32 bits. The
    function records the rank only if it now depends on it.
    """

    name = "lower-to-rank"
    rank: int = 0

    def run_on(self, graph: relax.FuncOp, mesh: Mesh, graphs: Graphs) -> None:
        spmd = distributed.spmd_of(graph)
        if spmd is None:
            raise XtirError("lower-to-rank works on shards; run lower-dist-ir first", graph)
        if not 0 <= self.rank < mesh.size:
            raise XtirError(f"the mesh {list(mesh.shape)} has no rank {self.rank}", graph)
        rank = self.rank if spmd.rank is None else spmd.rank
        apply_patterns(graph, _LowerCollective(graph, spmd, rank))
