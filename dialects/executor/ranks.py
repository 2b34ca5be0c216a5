"""What the ops on a mesh compute. The reference executor runs all ranks in step, in one process."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass
from functools import reduce
from typing import Any

import numpy as np
from numpy.typing import NDArray

from xtir.dialects.relax import distributed
from xtir.dialects.relax.meshes import Sharding
from xtir.dialects.relax.shards import require_divisible, shard_of, whole_of
from xtir.dialects.relax.stages import accumulator
from xtir.dialects.relax.types import TensorType
from xtir.dialects.support.errors import ExecutionError

_COMBINE = {"sum": np.add, "avg": np.add, "prod": np.multiply, "min": np.minimum, "max": np.maximum}


@dataclass
class PerRank:
    """A value that each rank has its own of."""

    values: list[Any]


def at_rank(value: Any, rank: int) -> Any:
    return value.values[rank] if isinstance(value, PerRank) else value


def _combined(op: distributed.CollectiveOp, group: Sequence[NDArray[Any]]) -> NDArray[Any]:
    dtype = op.given.dtype
    with np.errstate(all="ignore"):
        total = reduce(_COMBINE[op.combiner], [x.astype(accumulator(dtype).numpy) for x in group])
        if op.combiner == "avg":
            count = total.dtype.type(op.parts)
            total = total / count if dtype.is_float else (total - np.fmod(total, count)) // count
        return np.asarray(total).astype(dtype.numpy)


def _exchanged(op: distributed.CollectiveOp, value: object, rank: int) -> NDArray[Any]:
    mesh = op.mesh.data
    along = op.mesh_axis.data
    group = [at_rank(value, member) for member in mesh.group(rank, along)]
    if op.COMBINES:
        found = _combined(op, group)
    elif op.GROWTH > 0:
        found = np.concatenate(group, op.axis)
    elif isinstance(op, distributed.ReplicaToShardOp):
        found = at_rank(value, rank)
    else:
        found = group[0]
    if op.GROWTH >= 0:
        return found
    require_divisible(Sharding.replicated(mesh).along(along, op.axis), found, "the tensor")
    parts = np.split(found, op.parts, op.axis)
    return np.ascontiguousarray(parts[mesh.coordinate(rank, along)])


def _joined(type: TensorType, sharding: Sharding, value: object) -> NDArray[Any]:
    shards = [at_rank(value, rank) for rank in range(sharding.mesh.size)]
    whole = whole_of(type, shards)
    for rank, shard in enumerate(shards):
        if whole[sharding.region(whole.shape, rank)].tobytes() != shard.tobytes():
            raise ExecutionError(f'the placement is "{sharding.text}", but the copy on rank {rank} differs')
    return whole


def run_distributed(op: distributed.DistributedOp, value: object) -> object:
    if isinstance(op, distributed.CollectiveOp):
        return PerRank([_exchanged(op, value, rank) for rank in range(op.mesh.data.size)])
    if isinstance(op, distributed.ToLocalOp) and op.given.sharding is not None:
        ranks = range(op.given.sharding.mesh.size)
        return PerRank([shard_of(op.given, at_rank(value, rank), rank, "the tensor") for rank in ranks])
    if isinstance(op, distributed.ToGlobalOp) and op.made.sharding is not None:
        return _joined(op.made, op.made.sharding, value)
    return value
