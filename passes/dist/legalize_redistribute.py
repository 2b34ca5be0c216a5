"""Turns changes of placement into collectives."""

from __future__ import annotations

from dataclasses import dataclass

from xdsl.pattern_rewriter import PatternRewriter

from xtir.dialects import relax
from xtir.dialects.kernels.emitter import Emitter
from xtir.dialects.relax import distributed
from xtir.dialects.relax.meshes import Mesh
from xtir.passes.dist.support.base import MeshPass
from xtir.passes.dist.support.resharding import local_shard, remove_unused_views
from xtir.passes.manager.patterns import OpPattern, apply_patterns
from xtir.passes.relax.support.graphs import Graphs, replace


class _RedistributeToCollectives(OpPattern[distributed.RedistributeOp]):
    root = distributed.RedistributeOp

    def rewrite(self, op: distributed.RedistributeOp, rewriter: PatternRewriter) -> None:
        shard = local_shard(op.source, op.sharding, Emitter.before(op))
        replace(op, distributed.ToGlobalOp.get(shard, op.result.type))


@dataclass(frozen=True)
class LegalizeRedistribute(MeshPass):
    """Replaces each `redistribute` by what the ranks do to their shards: gather them, or keep a part."""

    name = "legalize-redistribute"

    def run_on(self, graph: relax.FuncOp, mesh: Mesh, graphs: Graphs) -> None:
        apply_patterns(graph, _RedistributeToCollectives())
        remove_unused_views(graph)
