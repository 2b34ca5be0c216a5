"""The default pipeline from Relax graphs to kernels and host plans."""

from __future__ import annotations

from dataclasses import dataclass

from xtir.dialects.relax.distributed import meshes_in
from xtir.dialects.target import Target
from xtir.passes.context import PassContext
from xtir.passes.distributed.base import MeshPass
from xtir.passes.graphs import GraphPass, Graphs
from xtir.passes.relax.assign_texture_scopes import AssignTextureScopes
from xtir.passes.relax.canonicalize_bindings import CanonicalizeBindings
from xtir.passes.relax.convert_to_channel_blocks import ConvertToChannelBlocks
from xtir.passes.relax.convert_to_channels_last import ConvertToChannelsLast
from xtir.passes.relax.dead_code_elimination import DeadCodeElimination
from xtir.passes.relax.decompose_ops_for_inference import DecomposeOpsForInference
from xtir.passes.relax.eliminate_common_subexpr import EliminateCommonSubexpr
from xtir.passes.relax.factor_zero_points import FactorZeroPoints
from xtir.passes.relax.fold_constant import FoldConstant
from xtir.passes.relax.fuse_ops import FuseOps
from xtir.passes.relax.fuse_tir import FuseTIR
from xtir.passes.relax.inline_functions import InlineFunctions
from xtir.passes.relax.legalize_ops import LegalizeOps
from xtir.passes.relax.legalize_redistribute import LegalizeRedistribute
from xtir.passes.relax.lower_dist_ir import LowerDistIR
from xtir.passes.relax.lower_global_view_to_local_view import LowerGlobalViewToLocalView
from xtir.passes.relax.lower_to_plan import LowerToPlan
from xtir.passes.relax.lower_to_rank import LowerToRank
from xtir.passes.relax.pack_weights import PackWeights
from xtir.passes.relax.propagate_sharding import PropagateSharding
from xtir.passes.relax.static_plan_block_memory import StaticPlanBlockMemory
from xtir.passes.relax.to_non_dataflow import ToNonDataflow
from xtir.passes.relax.use_winograd import UseWinograd
from xtir.passes.sequences import Sequential
from xtir.script.module import IRModule

TO_SPMD = (PropagateSharding(), LegalizeRedistribute(), LowerGlobalViewToLocalView(), LowerDistIR())
GRAPH_LOWERING: tuple[GraphPass, ...] = (
    ToNonDataflow(),
    InlineFunctions(),
    *TO_SPMD,
    LowerToRank(),
    DecomposeOpsForInference(keep_training=True),
    CanonicalizeBindings(),
    FactorZeroPoints(),
    ConvertToChannelsLast(),
    ConvertToChannelBlocks(),
    DeadCodeElimination(),
    FoldConstant(),
    UseWinograd(),
    EliminateCommonSubexpr(),
    LegalizeOps(keep_views=True),
    EliminateCommonSubexpr(),
    FuseOps(),
    FuseTIR(),
    PackWeights(),
    AssignTextureScopes(),
    DeadCodeElimination(),
    LowerToPlan(),
    StaticPlanBlockMemory(),
)
_CHANGES_ROUNDING = (DecomposeOpsForInference, UseWinograd)
_FOR_ADRENO = (ConvertToChannelBlocks, AssignTextureScopes)


@dataclass(frozen=True)
class LowerRelax(GraphPass):
    """Runs the default graph pipeline, which leaves host plans, and kernels that are not yet scheduled.

    With `strict-math`, or that key in the `PassContext`, it leaves out the passes that change rounding.
    The passes for channel blocks and textures run only if the current target is an Adreno, and those for a
    mesh only if a function has one. They give the code of rank 0.
    """

    name = "lower-relax"
    strict_math: bool = False

    def steps(self, on_mesh: bool = False) -> list[GraphPass]:
        context = PassContext.current()
        left_out = _CHANGES_ROUNDING if self.strict_math or context.option("strict_math") else ()
        left_out += () if (target := Target.current()) is not None and target.is_adreno else _FOR_ADRENO
        left_out += () if on_mesh else (MeshPass,)
        return [
            step for step in GRAPH_LOWERING if not isinstance(step, left_out) and context.enables(step.info)
        ]

    def run(self, graphs: Graphs) -> None:
        for step in self.steps(any(map(meshes_in, graphs.graphs))):
            step.run(Graphs(graphs.module))

    def transform(self, mod: IRModule) -> IRModule:
        if PassContext.current().instruments:
            return Sequential(self.steps(any(meshes_in(f.op) for f in mod.functions.values()))).transform(mod)
        return super().transform(mod)  # which copies the module once, and not for each step
