"""Turns changes of placement into collectives."""

from __future__ import annotations

from dataclasses import dataclass

from xtir.dialects import relax
from xtir.dialects.kernels.emitter import Emitter
from xtir.dialects.relax import distributed
from xtir.dialects.relax.meshes import Mesh
from xtir.dialects.kernels.rewriting import find
from xtir.passes.dist.support.base import MeshPass
from xtir.passes.dist.support.resharding import remove_unused_views, reshard, sharding_of, to_local
from xtir.passes.relax.support.graphs import Graphs, replace


@dataclass(frozen=True)
class LegalizeRedistribute(MeshPass):
    """Replaces each `redistribute` by what the ranks do to their shards: gather them, or keep a part."""

    name = "legalize-redistribute"

    def run_on(self, graph: relax.FuncOp, mesh: Mesh, graphs: Graphs) -> None:
        for op in find(graph, distributed.RedistributeOp):
            emitter = Emitter.before(op)
            shard = reshard(to_local(op.source, emitter), sharding_of(op.source, mesh), op.sharding, emitter)
            replace(op, distributed.ToGlobalOp.get(shard, op.result.type))
        remove_unused_views(graph)
