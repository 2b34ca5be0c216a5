"""The passes that work on blocks and loops, and those that remove blocks."""

from xtir.passes.cpu.lower_async_dma import LowerAsyncDMA
from xtir.passes.cpu.lower_vtcm_alloc import LowerVtcmAlloc
from xtir.passes.cpu.verify_vtcm_limit import VerifyVTCMLimit
from xtir.passes.gpu.decorate_device_scope import DecorateDeviceScope
from xtir.passes.gpu.infer_fragment import InferFragment
from xtir.passes.gpu.inject_permuted_layout import InjectPermutedLayout
from xtir.passes.gpu.inject_ptx_async_copy import InjectPTXAsyncCopy
from xtir.passes.gpu.inject_ptx_ldg32 import InjectPTXLDG32
from xtir.passes.gpu.launch_cooperating_threads import LaunchCooperatingThreads
from xtir.passes.gpu.lift_thread_binding import LiftThreadBinding
from xtir.passes.gpu.lower_auto_copy import LowerAutoCopy
from xtir.passes.gpu.lower_cross_thread_reduction import LowerCrossThreadReduction
from xtir.passes.gpu.lower_thread_allreduce import LowerThreadAllreduce
from xtir.passes.gpu.manifest_shared_memory_local_stage import ManifestSharedMemoryLocalStage
from xtir.passes.gpu.merge_shared_memory_allocations import MergeSharedMemoryAllocations
from xtir.passes.gpu.thread_sync import ThreadSync
from xtir.passes.gpu.transform_mma_buffer_layout import TransformMmaBufferLayout
from xtir.passes.gpu.unify_thread_binding import UnifyThreadBinding
from xtir.passes.manager.config import (
    HoistExpressionConfig,
    HoistIfThenElseConfig,
    InjectDoubleBufferConfig,
    LoopPartitionConfig,
)
from xtir.passes.optional.convert_ssa import ConvertSSA
from xtir.passes.optional.hoist_expression import HoistExpression
from xtir.passes.optional.hoist_if_then_else import HoistIfThenElse
from xtir.passes.optional.remove_store_undef import RemoveStoreUndef
from xtir.passes.optional.remove_weight_layout_rewrite_block import RemoveWeightLayoutRewriteBlock
from xtir.passes.optional.renormalize_split_pattern import RenormalizeSplitPattern
from xtir.passes.optional.rewrite_unsafe_select import RewriteUnsafeSelect
from xtir.passes.optional.use_assume_to_reduce_branches import UseAssumeToReduceBranches
from xtir.passes.stir.annotate_irregular_loop import AnnotateIrregularLoop
from xtir.passes.stir.canonicalize_loop import CanonicalizeLoop
from xtir.passes.stir.compact_buffer_allocation import CompactBufferAllocation
from xtir.passes.stir.convert_blocks_to_opaque import ConvertBlocksToOpaque
from xtir.passes.stir.inject_double_buffer import InjectDoubleBuffer
from xtir.passes.stir.inject_software_pipeline import InjectSoftwarePipeline
from xtir.passes.stir.inject_virtual_thread import InjectVirtualThread
from xtir.passes.stir.instrument_bound_checkers import InstrumentBoundCheckers
from xtir.passes.stir.instrument_profile_intrinsics import InstrumentProfileIntrinsics
from xtir.passes.stir.loop_partition import LoopPartition
from xtir.passes.stir.lower_init_block import LowerInitBlock
from xtir.passes.stir.lower_match_buffer import LowerMatchBuffer
from xtir.passes.stir.lower_opaque_block import LowerOpaqueBlock
from xtir.passes.stir.plan_and_update_buffer_allocation_location import PlanAndUpdateBufferAllocationLocation
from xtir.passes.support.hoisting import HoistedConditionals, HoistedLetBindings
from xtir.passes.tirx.stmt_simplify import StmtSimplify
from xtir.schedule.dlight.gpu.default import DefaultGPUSchedule

__all__ = [
    "DefaultGPUSchedule",
    "DecorateDeviceScope",
    "InferFragment",
    "InjectPermutedLayout",
    "InjectPTXAsyncCopy",
    "InjectPTXLDG32",
    "LaunchCooperatingThreads",
    "LiftThreadBinding",
    "LowerAutoCopy",
    "LowerCrossThreadReduction",
    "LowerThreadAllreduce",
    "ManifestSharedMemoryLocalStage",
    "MergeSharedMemoryAllocations",
    "ThreadSync",
    "TransformMmaBufferLayout",
    "UnifyThreadBinding",
    "AnnotateIrregularLoop",
    "CanonicalizeLoop",
    "CompactBufferAllocation",
    "ConvertBlocksToOpaque",
    "ConvertSSA",
    "HoistExpression",
    "HoistExpressionConfig",
    "HoistIfThenElse",
    "HoistIfThenElseConfig",
    "HoistedConditionals",
    "HoistedLetBindings",
    "InjectDoubleBuffer",
    "InjectDoubleBufferConfig",
    "InjectSoftwarePipeline",
    "InjectVirtualThread",
    "InstrumentBoundCheckers",
    "InstrumentProfileIntrinsics",
    "LoopPartition",
    "LoopPartitionConfig",
    "LowerAsyncDMA",
    "LowerInitBlock",
    "LowerMatchBuffer",
    "LowerOpaqueBlock",
    "LowerVtcmAlloc",
    "PlanAndUpdateBufferAllocationLocation",
    "RemoveStoreUndef",
    "RemoveWeightLayoutRewriteBlock",
    "RenormalizeSplitPattern",
    "RewriteUnsafeSelect",
    "StmtSimplify",
    "UseAssumeToReduceBranches",
    "VerifyVTCMLimit",
]
