"""Makes the function of all ranks into that of one, with only the collectives that MPI has."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Any

import numpy as np
from xdsl.ir import SSAValue

from xtir.dialects.core import edits
from xtir.dialects import relax
from xtir.dialects.kernels.emitter import Emitter
from xtir.dialects.support.errors import XtirError
from xtir.dialects.index.expr import product
from xtir.dialects.relax import distributed
from xtir.dialects.relax.distributed import CollectiveOp, tensor_of
from xtir.dialects.relax.meshes import Mesh
from xtir.dialects.kernels.rewriting import erase, find, replace_value
from xtir.passes.dist.support.base import MeshPass
from xtir.passes.relax.support.graphs import Graphs


class _Lowering:
    def __init__(self, op: CollectiveOp, rank: int) -> None:
        self.op, self.emitter, self.uses_rank = op, Emitter.before(op), False
        self.place = op.mesh.data.coordinate(rank, op.mesh_axis.data)

    def apply(self, name: str, *operands: SSAValue, **options: Any) -> SSAValue:
        return self.emitter.value(relax.OPERATORS[name].build(operands, **options))

    def reshape(self, x: SSAValue, *shape: Any) -> SSAValue:
        return x if tensor_of(x).shape == shape else self.apply("reshape", x, shape=shape, allowzero=True)

    def swapped(self, x: SSAValue, *shape: Any) -> SSAValue:
        return (
            self.apply("permute_dims", self.reshape(x, *shape), axes=(1, 0, 2)) if 1 not in shape[:2] else x
        )

    def own_part(self, x: SSAValue) -> SSAValue:
        axis, self.uses_rank = self.op.axis, True
        length = self.op.made.shape[axis]
        if (array := relax.array_of(x)) is not None:
            part = np.split(array.require(), self.op.parts, axis)[self.place]
            return self.emitter.value(relax.ConstantOp.get(relax.Array.copy_of(part)))
        bounds = {"begin": [length * self.place], "end": [length * (self.place + 1)]}
        return self.apply("strided_slice", x, axes=[axis], **bounds, assume_inbound=True)

    def combined_here(self, x: SSAValue) -> SSAValue:
        """MPI has no 16-bit floats, and leaves open what min and max make of a NaN."""
        op = self.op
        stacked = distributed.AllGatherOp.get(
            self.reshape(x, 1, *op.given.shape), op.mesh.data, op.mesh_axis.data
        )
        total = self.apply(
            "mean" if op.combiner == "avg" else op.combiner, self.emitter.value(stacked), axis=[0]
        )
        return self.own_part(total) if op.GROWTH else total

    def exchanged(self, x: SSAValue) -> SSAValue:
        """MPI joins and cuts memory, so it works on the first axis."""
        op, combiner = self.op, "sum" if self.op.combiner == "avg" else self.op.combiner
        if op.axis == 0:
            return self.emitter.value(op.on(x, 0, combiner))
        shard = (op.given if op.GROWTH > 0 else op.made).shape
        outer, inner = product(shard[: op.axis]), product(shard[op.axis :])
        if op.GROWTH > 0:
            found = self.emitter.value(op.on(self.reshape(x, outer, inner), 0))
            return self.reshape(self.swapped(found, op.parts, outer, inner), *op.made.shape)
        parts = self.reshape(self.swapped(x, outer, op.parts, inner), outer * op.parts, inner)
        return self.reshape(self.emitter.value(op.on(parts, 0, combiner)), *op.made.shape)

    def value(self) -> SSAValue:
        op, dtype = self.op, self.op.given.dtype
        if op.parts == 1:
            return op.source
        if isinstance(op, distributed.ReplicaToShardOp):
            return self.own_part(op.source)
        if op.COMBINES and (dtype.bits < 32 or op.combiner in ("min", "max")):
            return self.combined_here(op.source)
        found = self.exchanged(op.source)
        if op.combiner != "avg":
            return found
        count = relax.ConstantOp.get(relax.Array.copy_of(np.array(op.parts, dtype.numpy)))
        return self.apply("divide", found, self.emitter.value(count))


@dataclass(frozen=True)
class LowerToRank(MeshPass):
    """Specializes the result of `lower-dist-ir` for one `rank`, which keeps only its part of each constant.

    What remains are collectives on the first axis, which sum or multiply elements of at least 32 bits. The
    function records the rank only if it now depends on it.
    """

    name = "lower-to-rank"
    rank: int = 0

    def run_on(self, graph: relax.FuncOp, mesh: Mesh, graphs: Graphs) -> None:
        if (spmd := distributed.spmd_of(graph)) is None:
            raise XtirError("lower-to-rank works on shards; run lower-dist-ir first", graph)
        if not 0 <= self.rank < mesh.size:
            raise XtirError(f"the mesh {list(mesh.shape)} has no rank {self.rank}", graph)
        for op in find(graph, CollectiveOp):
            lowering, source = _Lowering(op, self.rank if spmd.rank is None else spmd.rank), op.source
            found = lowering.value()
            found.name_hint = found.name_hint or op.result.name_hint
            replace_value(op.result, found)
            erase(op)
            if isinstance(source.owner, relax.ConstantOp) and source.first_use is None:
                erase(source.owner)
            if lowering.uses_rank and spmd.rank is None:
                edits.set_attribute(graph, distributed.SPMD, spmd._replace(rank=self.rank).attribute())
