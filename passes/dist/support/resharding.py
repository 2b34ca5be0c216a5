"""Emits the exchanges that take a tensor from one placement to another."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import NamedTuple

from xdsl.ir import SSAValue
from xdsl.pattern_rewriter import PatternRewriter

from xtir.dialects import relax
from xtir.dialects.kernels.emitter import Emitter
from xtir.dialects.relax import distributed
from xtir.dialects.relax.distributed import tensor_of
from xtir.dialects.relax.meshes import Mesh, Sharding
from xtir.passes.manager.patterns import OpPattern, apply_patterns


class _Cut(NamedTuple):
    """An axis of a tensor is split along an axis of the mesh."""

    mesh_axis: int
    axis: int


def to_local(value: SSAValue, emitter: Emitter) -> SSAValue:
    """The rank's shard of a value. One with no placement is its own shard."""
    if not isinstance(value.type, relax.TensorType) or value.type.sharding is None:
        return value
    if isinstance(value.owner, distributed.ToGlobalOp):
        return value.owner.source
    return emitter.value(distributed.ToLocalOp.get(value, value.type.local))


def local_shard(tensor: SSAValue, wanted: Sharding, emitter: Emitter) -> SSAValue:
    """The rank's shard of a whole tensor in the `wanted` placement. One with no placement is replicated."""
    present = tensor_of(tensor).sharding or Sharding.replicated(wanted.mesh)
    return reshard(to_local(tensor, emitter), present, wanted, emitter, partial={})


def _common_prefix_length(first: Sequence[int], second: Sequence[int]) -> int:
    length = 0
    for a, b in zip(first, second):
        if a != b:
            break
        length += 1
    return length


def _changed_cuts(old: Sharding, new: Sharding, axis_count: int) -> tuple[list[_Cut], list[_Cut]]:
    """The cuts to undo, finest first, and those to make. The coarse cuts that both placements have stay."""
    undone: list[_Cut] = []
    made: list[_Cut] = []
    for axis in range(axis_count):
        before = old.cuts(axis)
        after = new.cuts(axis)
        kept = _common_prefix_length(before, after)
        undone += [_Cut(mesh_axis, axis) for mesh_axis in reversed(before[kept:])]
        made += [_Cut(mesh_axis, axis) for mesh_axis in after[kept:]]
    return undone, made


def _all_reduce(shard: SSAValue, mesh: Mesh, combiners: Mapping[int, str], emitter: Emitter) -> SSAValue:
    for mesh_axis, combiner in sorted(combiners.items()):
        shard = emitter.value(distributed.AllReduceOp.get(shard, mesh, mesh_axis, combiner=combiner))
    return shard


def reshard(
    shard: SSAValue, old: Sharding, new: Sharding, emitter: Emitter, partial: Mapping[int, str]
) -> SSAValue:
    """The rank's shard in the `new` placement, from that in the `old` one.

    `partial` has the combiner for each mesh axis along which the shards are yet to be combined.
    """
    mesh = old.mesh
    undone, made = _changed_cuts(old, new, len(tensor_of(shard).shape))
    scattered_along = {cut.mesh_axis for cut in made}
    all_reduced = {axis: combiner for axis, combiner in partial.items() if axis not in scattered_along}

    # The all-reduces come where the tensor is smallest: before it is gathered, or else after it is cut.
    if undone:
        shard = _all_reduce(shard, mesh, all_reduced, emitter)
    for mesh_axis, axis in undone:
        shard = emitter.value(distributed.AllGatherOp.get(shard, mesh, mesh_axis, axis))
    for mesh_axis, axis in made:
        if mesh_axis in partial:
            cutting = distributed.ReduceScatterOp.get(shard, mesh, mesh_axis, axis, partial[mesh_axis])
        else:
            cutting = distributed.ReplicaToShardOp.get(shard, mesh, mesh_axis, axis)
        shard = emitter.value(cutting)
    if not undone:
        shard = _all_reduce(shard, mesh, all_reduced, emitter)
    return shard


class _EraseUnusedView(OpPattern[distributed.ViewOp]):
    root = distributed.ViewOp

    def rewrite(self, op: distributed.ViewOp, rewriter: PatternRewriter) -> None:
        if op.result.first_use is None:
            rewriter.erase(op)


def remove_unused_views(graph: relax.FuncOp) -> None:
    apply_patterns(graph, _EraseUnusedView(), inner_first=True)
