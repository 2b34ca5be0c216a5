"""What the ops on a mesh compute. The reference executor runs all ranks in step, in one process."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import dataclass
from functools import reduce
from typing import Any

import numpy as np

from xtir.dialects.errors import ExecutionError
from xtir.dialects.relax import distributed
from xtir.dialects.relax.meshes import Mesh, Sharding
from xtir.dialects.relax.shards import require_divisible, shard_of, whole_of
from xtir.dialects.relax.stages import accumulator

_COMBINE = {"sum": np.add, "avg": np.add, "prod": np.multiply, "min": np.minimum, "max": np.maximum}


@dataclass
class PerRank:
    """A value that each rank has its own of."""

    values: list[Any]


def at_rank(value: Any, rank: int) -> Any:
    return value.values[rank] if isinstance(value, PerRank) else value


def _exchanged(op: distributed.CollectiveOp, value: Any, mesh: Mesh) -> Iterator[Any]:
    along, dtype = op.mesh_axis.data, op.given.dtype
    for rank in range(mesh.size):
        group = [at_rank(value, member) for member in mesh.group(rank, along)]
        if op.COMBINES:
            with np.errstate(all="ignore"):
                found = reduce(_COMBINE[op.combiner], [x.astype(accumulator(dtype).numpy) for x in group])
                if op.combiner == "avg":
                    count = found.dtype.type(op.parts)
                    found = found / count if dtype.is_float else (found - np.fmod(found, count)) // count
                found = np.asarray(found).astype(dtype.numpy)
        elif op.GROWTH > 0:
            found = np.concatenate(group, op.axis)
        else:
            found = at_rank(value, rank) if isinstance(op, distributed.ReplicaToShardOp) else group[0]
        if op.GROWTH < 0:
            require_divisible(Sharding.replicated(mesh).along(along, op.axis), found, "the tensor")
            found = np.ascontiguousarray(np.split(found, op.parts, op.axis)[mesh.coordinate(rank, along)])
        yield found


def run_distributed(op: distributed.DistributedOp, value: Any) -> Any:
    if isinstance(op, distributed.CollectiveOp):
        return PerRank(list(_exchanged(op, value, op.mesh.data)))
    if isinstance(op, distributed.ToLocalOp) and (sharding := op.given.sharding) is not None:
        ranks = range(sharding.mesh.size)
        return PerRank([shard_of(op.given, at_rank(value, rank), rank, "the tensor") for rank in ranks])
    if isinstance(op, distributed.ToGlobalOp) and (sharding := op.made.sharding) is not None:
        whole = whole_of(op.made, shards := [at_rank(value, rank) for rank in range(sharding.mesh.size)])
        for rank, shard in enumerate(shards):
            if whole[sharding.region(whole.shape, rank)].tobytes() != shard.tobytes():
                raise ExecutionError(
                    f'the placement is "{sharding.text}", but the copy on rank {rank} differs'
                )
        return whole
    return value
