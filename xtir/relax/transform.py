"""The passes on Relax graphs."""

from typing import NoReturn

from xtir.dialects.support.errors import did_you_mean
from xtir.passes.graph_pipeline import LowerRelax
from xtir.passes.manager.python_passes import function_pass
from xtir.passes.relax.annotate_tir_op_pattern import AnnotateTIROpPattern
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
from xtir.passes.relax.group_concat_operands import GroupConcatOperands
from xtir.passes.relax.inline_functions import InlineFunctions
from xtir.passes.relax.lower_to_plan import LowerToPlan
from xtir.passes.relax.merge_symbolic_axes import MergeSymbolicAxes
from xtir.passes.relax.pack_weights import PackWeights
from xtir.passes.relax.separate_pools import SeparatePools
from xtir.passes.relax.shorten_quantization import ShortenQuantization
from xtir.passes.relax.split_outliers import SplitOutliers
from xtir.passes.relax.split_transposed_convolutions import SplitTransposedConvolutions
from xtir.passes.relax.static_plan_block_memory import StaticPlanBlockMemory
from xtir.passes.relax.to_non_dataflow import ToNonDataflow
from xtir.passes.relax.use_block_products import UseBlockProducts
from xtir.passes.relax.use_integer_products import UseIntegerProducts
from xtir.passes.relax.use_winograd import UseWinograd
from xtir.relax.passes import (
    BindParams,
    BindSymbolicVars,
    FuseTransposeMatmul,
    LegalizeOps,
    MetaScheduleApplyDatabase,
    MetaScheduleTuneIRMod,
    MetaScheduleTuneTIR,
    dataflowblock_pass,
)
from xtir.relax.pattern_fusion import FuseOpsByPattern, FusionPattern, PatternCheckContext
from xtir.relax.weights import BundleModelParams, LiftTransformParams

__all__ = [
    "LowerRelax",
    "AnnotateTIROpPattern",
    "AssignTextureScopes",
    "CanonicalizeBindings",
    "ConvertToChannelBlocks",
    "ConvertToChannelsLast",
    "DeadCodeElimination",
    "DecomposeOpsForInference",
    "EliminateCommonSubexpr",
    "FactorZeroPoints",
    "FoldConstant",
    "FuseOps",
    "FuseTIR",
    "GroupConcatOperands",
    "InlineFunctions",
    "LegalizeOps",
    "LowerToPlan",
    "MergeSymbolicAxes",
    "PackWeights",
    "SeparatePools",
    "ShortenQuantization",
    "SplitOutliers",
    "SplitTransposedConvolutions",
    "StaticPlanBlockMemory",
    "ToNonDataflow",
    "UseBlockProducts",
    "UseIntegerProducts",
    "UseWinograd",
    "BindParams",
    "BindSymbolicVars",
    "BundleModelParams",
    "FuseOpsByPattern",
    "FuseTransposeMatmul",
    "FusionPattern",
    "LiftTransformParams",
    "MetaScheduleApplyDatabase",
    "MetaScheduleTuneIRMod",
    "MetaScheduleTuneTIR",
    "PatternCheckContext",
    "dataflowblock_pass",
    "function_pass",
]

_FOR_THE_VIRTUAL_MACHINE = (
    "AttachGlobalSymbol", "CallTIRRewrite", "ComputePrimValue", "KillAfterLastUse", "LowerAllocTensor",
    "LowerRuntimeBuiltin", "Normalize", "RemovePurityChecking", "RewriteCUDAGraph", "RewriteDataflowReshape",
    "VMBuiltinLower", "VMShapeLower",
)  # fmt: skip


def __getattr__(name: str) -> NoReturn:
    hint = did_you_mean(name, __all__)
    if name in _FOR_THE_VIRTUAL_MACHINE:
        hint = "; it prepares a graph for TVM's virtual machine, so leave it out: xtir.compile does the rest"
    raise AttributeError(f"xtir.relax.transform has no {name}{hint}")
