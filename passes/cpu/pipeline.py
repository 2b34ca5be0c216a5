"""The passes that lower a kernel for a CPU, in their order."""

from xtir.passes.cpu.collapse_parallel_loops import CollapseParallelLoops
from xtir.passes.cpu.distribute_guarded_rows import DistributeGuardedRows
from xtir.passes.cpu.inject_prefetch import InjectPrefetch
from xtir.passes.cpu.interleave_stores import InterleaveStores
from xtir.passes.cpu.lower_async_dma import LowerAsyncDMA
from xtir.passes.cpu.lower_vtcm_alloc import LowerVtcmAlloc
from xtir.passes.cpu.stage_transposed_loads import StageTransposedLoads
from xtir.passes.cpu.unmask_temporaries import UnmaskTemporaries
from xtir.passes.cpu.verify_vtcm_limit import VerifyVTCMLimit
from xtir.passes.gpu.launch_cooperating_threads import LaunchCooperatingThreads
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
from xtir.passes.stir.instrument_profile_intrinsics import InstrumentProfileIntrinsics
from xtir.passes.stir.loop_partition import LoopPartition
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
from xtir.passes.tirx.storage_rewrite import StorageRewrite
from xtir.passes.tirx.unroll_loop import UnrollLoop
from xtir.passes.tirx.vectorize_loop import VectorizeLoop

CPU_LOWERING: tuple[Pass | Place, ...] = (
    LaunchCooperatingThreads(),
    Place("blocks"),
    ExpandOps(),
    RemoveAssume(),
    CanonicalizeLoop(),
    LowerInitBlock(),
    PlanAndUpdateBufferAllocationLocation(),
    ConvertBlocksToOpaque(),
    LowerMatchBuffer(),
    SerializeDependentLoops(),
    InsertBoundsChecks(),  # against the shapes that the user declared, so before they shrink
    CompactBufferAllocation(),
    InjectSoftwarePipeline(strict=False),
    InjectDoubleBuffer(strict=False),
    LowerOpaqueBlock(),
    InjectVirtualThread(),
    FlattenBuffer(),
    LowerAsyncDMA(),
    VerifyVTCMLimit(),
    LowerVtcmAlloc(),
    StmtSimplify(),
    Place("flat"),
    StageTransposedLoads(),
    LoopPartition(),
    InjectPrefetch(),  # a hint inside a nest would keep that from being partitioned as a whole
    BlockLongSums(),
    VectorizeLoop(proved=True),
    UnrollLoop(),
    StmtSimplify(),
    Place("vectors"),
    InterleaveStores(),
    UnmaskTemporaries(),
    DistributeGuardedRows(),
    StorageRewrite(smallest_bytes=(16 << 10) + 1),
    Place("storage"),
    ExpandMath(),
    CollapseParallelLoops(),
    AnnotateIrregularLoop(),
    InstrumentBoundCheckers(),
    InstrumentProfileIntrinsics(),
)
