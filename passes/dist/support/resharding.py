"""Emits the exchanges that take a tensor from one placement to another."""

from __future__ import annotations

from collections.abc import Mapping

from xdsl.ir import SSAValue

from xtir.dialects import relax
from xtir.dialects.kernels.emitter import Emitter
from xtir.dialects.relax import distributed
from xtir.dialects.relax.distributed import tensor_of
from xtir.dialects.relax.meshes import Mesh, Sharding
from xtir.dialects.kernels.rewriting import erase, find


def sharding_of(value: SSAValue, mesh: Mesh) -> Sharding:
    """A tensor with no placement is replicated."""
    return tensor_of(value).sharding or Sharding.replicated(mesh)


def to_local(value: SSAValue, emitter: Emitter) -> SSAValue:
    if not isinstance(value.type, relax.TensorType) or value.type.sharding is None:
        return value
    if isinstance(value.owner, distributed.ToGlobalOp):
        return value.owner.source
    return emitter.value(distributed.ToLocalOp.get(value, value.type.local))


def remove_unused_views(graph: relax.FuncOp) -> None:
    for op in reversed(find(graph, distributed.DistributedOp)):
        if isinstance(op, distributed.ToGlobalOp | distributed.ToLocalOp) and op.result.first_use is None:
            erase(op)


def reshard(
    shard: SSAValue, old: Sharding, new: Sharding, emitter: Emitter, partial: Mapping[int, str] | None = None
) -> SSAValue:
    """`partial` has the combiner for each mesh axis along which the shards are yet to be combined.

    The coarse cuts that both placements share stay. Combining comes where the tensor is smallest.
    """
    mesh, pending = old.mesh, dict(partial or {})
    gathered, cut = list[tuple[int, int]](), list[tuple[int, int]]()
    for axis in range(len(tensor_of(shard).shape)):
        before, after = old.cuts(axis), new.cuts(axis)
        kept = next(
            (n for n, (a, b) in enumerate(zip(before, after)) if a != b), min(len(before), len(after))
        )
        gathered += [(mesh_axis, axis) for mesh_axis in reversed(before[kept:])]
        cut += [(mesh_axis, axis) for mesh_axis in after[kept:]]

    def all_reduce(value: SSAValue, mesh_axes: set[int]) -> SSAValue:
        for n in sorted(mesh_axes):
            value = emitter.value(distributed.AllReduceOp.get(value, mesh, n, combiner=pending.pop(n)))
        return value

    if gathered:
        shard = all_reduce(shard, set(pending) - {mesh_axis for mesh_axis, _ in cut})
    for mesh_axis, axis in gathered:
        shard = emitter.value(distributed.AllGatherOp.get(shard, mesh, mesh_axis, axis))
    for mesh_axis, axis in cut:
        kind = distributed.ReduceScatterOp if mesh_axis in pending else distributed.ReplicaToShardOp
        shard = emitter.value(kind.get(shard, mesh, mesh_axis, axis, pending.pop(mesh_axis, "sum")))
    return all_reduce(shard, set(pending))
