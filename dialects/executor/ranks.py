"""What the ops on a mesh compute. The reference executor runs all ranks in step, in one process."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass
from functools import reduce
from typing import TypeAlias, cast

import numpy as np

from xtir.dialects.relax import distributed
from xtir.dialects.relax.meshes import Sharding
from xtir.dialects.relax.shards import require_divisible, shard_of, whole_of
from xtir.dialects.relax.stages import accumulator
from xtir.dialects.relax.types import TensorType
from xtir.dialects.support.errors import ExecutionError

_COMBINE = {"sum": np.add, "avg": np.add, "prod": np.multiply, "min": np.minimum, "max": np.maximum}

Value: TypeAlias = "np.ndarray | int | tuple[Value, ...]"
"""A Relax value on one rank: a tensor, a size, or a tuple, which is also what a shape is."""


@dataclass
class PerRank:
    """A value that each rank has its own of."""

    values: list[Value]


def at_rank(value: Value | PerRank, rank: int) -> Value:
    """The value as one rank sees it."""
    if isinstance(value, PerRank):
        return value.values[rank]
    return value


def _tensor_at(value: Value | PerRank, rank: int) -> np.ndarray:
    """The verifier has checked that the operand of an op on a mesh is a tensor."""
    return cast(np.ndarray, at_rank(value, rank))


def _combined(op: distributed.CollectiveOp, group: Sequence[np.ndarray]) -> np.ndarray:
    dtype = op.given.dtype
    with np.errstate(all="ignore"):
        terms = [tensor.astype(accumulator(dtype).numpy) for tensor in group]
        total = reduce(_COMBINE[op.combiner], terms)
        if op.combiner == "avg":
            count = total.dtype.type(op.parts)
            if dtype.is_float:
                total = total / count
            else:
                total = (total - np.fmod(total, count)) // count  # rounds towards zero
        return np.asarray(total).astype(dtype.numpy)


def _exchanged(op: distributed.CollectiveOp, value: Value | PerRank, rank: int) -> np.ndarray:
    """The result of a collective on one rank."""
    mesh = op.mesh.data
    mesh_axis = op.mesh_axis.data
    group = [_tensor_at(value, member) for member in mesh.group(rank, mesh_axis)]
    if op.COMBINES:
        received = _combined(op, group)
    elif op.gathers:
        received = np.concatenate(group, op.axis)
    elif isinstance(op, distributed.ReplicaToShardOp):
        received = _tensor_at(value, rank)
    else:
        received = group[0]
    if not op.scatters:
        return received
    require_divisible(Sharding.replicated(mesh).along(mesh_axis, op.axis), received, "the tensor")
    parts = np.split(received, op.parts, op.axis)
    return np.ascontiguousarray(parts[mesh.coordinate(rank, mesh_axis)])


def _joined(type: TensorType, sharding: Sharding, value: Value | PerRank) -> np.ndarray:
    """The whole tensor. Ranks that replicate a part must have the same bits in it."""
    shards = [_tensor_at(value, rank) for rank in range(sharding.mesh.size)]
    whole = whole_of(type, shards)
    for rank, shard in enumerate(shards):
        part = whole[sharding.region(whole.shape, rank)]
        if part.tobytes() != shard.tobytes():
            raise ExecutionError(f'the placement is "{sharding.text}", but the copy on rank {rank} differs')
    return whole


def run_distributed(op: distributed.DistributedOp, value: Value | PerRank) -> Value | PerRank:
    """The result of an op on a mesh. A tensor with a placement is held whole, so placing it does nothing."""
    if isinstance(op, distributed.CollectiveOp):
        return PerRank([_exchanged(op, value, rank) for rank in range(op.mesh.data.size)])
    if isinstance(op, distributed.ToLocalOp) and op.given.sharding is not None:
        ranks = range(op.given.sharding.mesh.size)
        return PerRank([shard_of(op.given, at_rank(value, rank), rank, "the tensor") for rank in ranks])
    if isinstance(op, distributed.ToGlobalOp) and op.made.sharding is not None:
        return _joined(op.made, op.made.sharding, value)
    return value
