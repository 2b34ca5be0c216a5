"""The default pipeline from Relax graphs to kernels and host plans."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from contextlib import AbstractContextManager, nullcontext
from dataclasses import dataclass

from xtir.passes.dist.legalize_redistribute import LegalizeRedistribute
from xtir.passes.dist.lower_dist_ir import LowerDistIR
from xtir.passes.dist.lower_global_view_to_local_view import LowerGlobalViewToLocalView
from xtir.passes.dist.lower_to_rank import LowerToRank
from xtir.passes.dist.propagate_sharding import PropagateSharding
from xtir.passes.manager.base import Pass
from xtir.passes.manager.context import PassContext
from xtir.passes.manager.python_passes import PassLike
from xtir.passes.manager.sequences import Pipeline, PipelineMap, Place, Sequential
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
from xtir.passes.relax.generalize_sizes import GeneralizeSizes
from xtir.passes.relax.group_concat_operands import GroupConcatOperands
from xtir.passes.relax.inline_functions import InlineFunctions
from xtir.passes.relax.legalize_ops import LegalizeOps
from xtir.passes.relax.lower_to_plan import LowerToPlan
from xtir.passes.relax.merge_symbolic_axes import MergeSymbolicAxes
from xtir.passes.relax.pack_weights import PackWeights
from xtir.passes.relax.separate_pools import SeparatePools
from xtir.passes.relax.shorten_quantization import ShortenQuantization
from xtir.passes.relax.specialize_single_rows import SpecializeSingleRows
from xtir.passes.relax.split_outliers import SplitOutliers
from xtir.passes.relax.split_transposed_convolutions import SplitTransposedConvolutions
from xtir.passes.relax.static_plan_block_memory import StaticPlanBlockMemory
from xtir.passes.relax.to_non_dataflow import ToNonDataflow
from xtir.passes.relax.use_block_products import UseBlockProducts
from xtir.passes.relax.use_integer_products import UseIntegerProducts
from xtir.passes.relax.use_winograd import UseWinograd

TO_SPMD = (PropagateSharding(), LegalizeRedistribute(), LowerGlobalViewToLocalView(), LowerDistIR())
GRAPH_LOWERING: tuple[Pass | Place, ...] = (
    ToNonDataflow(),
    InlineFunctions(),
    *TO_SPMD,
    LowerToRank(),
    Place("operators"),
    DecomposeOpsForInference(keep_training=True),
    CanonicalizeBindings(),
    UseBlockProducts(),
    UseIntegerProducts(),
    FactorZeroPoints(),
    SplitTransposedConvolutions(),
    ConvertToChannelsLast(),
    SeparatePools(),
    ConvertToChannelBlocks(),
    DeadCodeElimination(),
    FoldConstant(),
    UseWinograd(),
    SplitOutliers(),
    ShortenQuantization(),
    GroupConcatOperands(),
    EliminateCommonSubexpr(),
    Place("optimized"),
    LegalizeOps(keep_views=True),
    EliminateCommonSubexpr(),
    Place("legalized"),
    FuseOps(),
    FuseTIR(),
    Place("fused"),
    GeneralizeSizes(),
    MergeSymbolicAxes(),
    PackWeights(),
    AssignTextureScopes(),
    DeadCodeElimination(),
    LowerToPlan(),
    SpecializeSingleRows(),
    StaticPlanBlockMemory(),
)


@dataclass(frozen=True)
class LowerRelax(Pipeline):
    """Runs the default graph pipeline, which leaves host plans, and kernels that are not yet scheduled.

    With `strict-math`, or that key in the `PassContext`, it leaves out the passes that change rounding.
    The passes for channel blocks and textures run only if the current target is an Adreno, and those for a
    mesh only if a function has one. They give the code of rank 0.
    """

    name = "lower-relax"
    ADDED_BY = "relax.add_lower_pass"

    strict_math: bool = False

    def in_force(self) -> AbstractContextManager[object]:
        if self.strict_math:
            return PassContext.current().adjusted(config={"strict_math": True})
        return nullcontext()

    def layout(self) -> Sequence[Pass | Place]:
        return GRAPH_LOWERING


def default_build_pipeline() -> Pass:
    """What a graph needs in order to run, and no optimization. It finishes the work of any other pipeline."""
    steps = [
        ToNonDataflow(),
        InlineFunctions(),
        *TO_SPMD,
        LowerToRank(),
        LegalizeOps(keep_views=True),
        DeadCodeElimination(),
        LowerToPlan(),
        StaticPlanBlockMemory(),
    ]
    return Sequential(steps, name="default_build")


def zero_pipeline() -> Pass:
    """Folds constants, legalizes and fuses. The result is still a graph."""
    steps = [FoldConstant(), LegalizeOps(keep_views=True), FuseOps(), FuseTIR(), DeadCodeElimination()]
    return Sequential(steps, name="zero")


PIPELINE_MAP = PipelineMap(default=LowerRelax, default_build=default_build_pipeline, zero=zero_pipeline)
"""For `xtir.compile(relax_pipeline=name)`."""


def register_pipeline(name: str) -> Callable[[Callable[..., PassLike]], Callable[..., PassLike]]:
    """A decorator for a function that makes a pipeline."""

    def register(factory: Callable[..., PassLike]) -> Callable[..., PassLike]:
        PIPELINE_MAP[name] = factory
        return factory

    return register


def get_pipeline(name: str = "zero", **kwargs: object) -> PassLike:
    return PIPELINE_MAP.make(name, **kwargs)
