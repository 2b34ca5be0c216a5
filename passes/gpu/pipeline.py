"""The passes that lower a kernel for a GPU, in their order."""

from xtir.passes.gpu.align_vector_guards import AlignVectorGuards
from xtir.passes.gpu.decorate_device_scope import DecorateDeviceScope
from xtir.passes.gpu.infer_fragment import InferFragment
from xtir.passes.gpu.inject_bulk_copy import InjectBulkCopy
from xtir.passes.gpu.inject_permuted_layout import InjectPermutedLayout
from xtir.passes.gpu.inject_ptx_async_copy import InjectPTXAsyncCopy
from xtir.passes.gpu.inject_ptx_ldg32 import InjectPTXLDG32
from xtir.passes.gpu.inject_warpgroup_sync import InjectWarpgroupSync
from xtir.passes.gpu.launch_cooperating_threads import LaunchCooperatingThreads
from xtir.passes.gpu.lift_thread_binding import LiftThreadBinding
from xtir.passes.gpu.lower_auto_copy import LowerAutoCopy
from xtir.passes.gpu.lower_cross_thread_reduction import LowerCrossThreadReduction
from xtir.passes.gpu.lower_thread_allreduce import LowerThreadAllreduce
from xtir.passes.gpu.lower_warp_intrinsics import LowerWarpIntrinsics
from xtir.passes.gpu.manifest_shared_memory_local_stage import ManifestSharedMemoryLocalStage
from xtir.passes.gpu.merge_shared_memory_allocations import MergeSharedMemoryAllocations
from xtir.passes.gpu.thread_sync import ThreadSync
from xtir.passes.gpu.transform_mma_buffer_layout import TransformMmaBufferLayout
from xtir.passes.gpu.unify_thread_binding import UnifyThreadBinding
from xtir.passes.gpu.version_aligned_rows import VersionAlignedRows
from xtir.passes.manager.base import Pass
from xtir.passes.manager.sequences import Place
from xtir.passes.stir.annotate_irregular_loop import AnnotateIrregularLoop
from xtir.passes.stir.canonicalize_loop import CanonicalizeLoop
from xtir.passes.stir.compact_buffer_allocation import CompactBufferAllocation
from xtir.passes.stir.convert_blocks_to_opaque import ConvertBlocksToOpaque
from xtir.passes.stir.inject_double_buffer import InjectDoubleBuffer
from xtir.passes.stir.inject_software_pipeline import InjectSoftwarePipeline
from xtir.passes.stir.inject_virtual_thread import InjectVirtualThread
from xtir.passes.stir.instrument_bound_checkers import InstrumentBoundCheckers
from xtir.passes.stir.lower_init_block import LowerInitBlock
from xtir.passes.stir.lower_match_buffer import LowerMatchBuffer
from xtir.passes.stir.lower_opaque_block import LowerOpaqueBlock
from xtir.passes.stir.plan_and_update_buffer_allocation_location import PlanAndUpdateBufferAllocationLocation
from xtir.passes.tirx.block_long_sums import BlockLongSums
from xtir.passes.tirx.expand_math import ExpandMath
from xtir.passes.tirx.expand_ops import ExpandOps
from xtir.passes.tirx.flatten_buffer import FlattenBuffer
from xtir.passes.tirx.insert_bounds_checks import InsertBoundsChecks
from xtir.passes.tirx.remove_assume import RemoveAssume
from xtir.passes.tirx.serialize_dependent_loops import SerializeDependentLoops
from xtir.passes.tirx.stmt_simplify import StmtSimplify
from xtir.passes.tirx.unroll_loop import UnrollLoop
from xtir.passes.tirx.vectorize_loop import VectorizeLoop

GPU_LOWERING: tuple[Pass | Place, ...] = (
    LowerWarpIntrinsics(),
    LaunchCooperatingThreads(),
    Place("blocks"),
    ExpandOps(),
    RemoveAssume(),
    CanonicalizeLoop(),
    VersionAlignedRows(),
    LowerCrossThreadReduction(),
    LowerInitBlock(),
    LiftThreadBinding(threads=False),
    PlanAndUpdateBufferAllocationLocation(),
    ConvertBlocksToOpaque(),
    LowerMatchBuffer(),
    SerializeDependentLoops(),
    InsertBoundsChecks(),
    CompactBufferAllocation(),
    LowerAutoCopy(),
    ManifestSharedMemoryLocalStage(strict=False),
    InjectSoftwarePipeline(strict=False),
    InjectDoubleBuffer(strict=False),
    LowerOpaqueBlock(),
    InjectVirtualThread(),
    InferFragment(),
    TransformMmaBufferLayout(),
    UnifyThreadBinding(),
    DecorateDeviceScope(),
    LowerThreadAllreduce(),
    InjectBulkCopy(),
    ThreadSync("shared"),
    ThreadSync("shared.dyn"),
    ThreadSync("warp"),
    InjectWarpgroupSync(),
    InjectPermutedLayout(),
    FlattenBuffer(),
    StmtSimplify(),
    BlockLongSums(),
    Place("flat"),
    AlignVectorGuards(),
    VectorizeLoop(proved=True),
    InjectPTXAsyncCopy(),
    UnrollLoop(),
    StmtSimplify(),
    Place("vectors"),
    MergeSharedMemoryAllocations(),
    Place("storage"),
    ExpandMath(),
    AnnotateIrregularLoop(),
    InstrumentBoundCheckers(),
    InjectPTXLDG32(),
)
