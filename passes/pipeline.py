"""The default lowering pipeline, from scheduled blocks to flat vector code."""

from __future__ import annotations

from dataclasses import dataclass

from xdsl.dialects.func import FuncOp

from xtir.passes.infrastructure import FunctionPass
from xtir.passes.stir.canonicalize_loop import CanonicalizeLoop
from xtir.passes.stir.compact_buffer_allocation import CompactBufferAllocation
from xtir.passes.stir.convert_blocks_to_opaque import ConvertBlocksToOpaque
from xtir.passes.stir.loop_partition import LoopPartition
from xtir.passes.stir.lower_init_block import LowerInitBlock
from xtir.passes.stir.lower_match_buffer import LowerMatchBuffer
from xtir.passes.stir.lower_opaque_block import LowerOpaqueBlock
from xtir.passes.stir.plan_and_update_buffer_allocation_location import PlanAndUpdateBufferAllocationLocation
from xtir.passes.tirx.collapse_parallel_loops import CollapseParallelLoops
from xtir.passes.tirx.expand_math import ExpandMath
from xtir.passes.tirx.flatten_buffer import FlattenBuffer
from xtir.passes.tirx.inject_prefetch import InjectPrefetch
from xtir.passes.tirx.insert_bounds_checks import InsertBoundsChecks
from xtir.passes.tirx.serialize_dependent_loops import SerializeDependentLoops
from xtir.passes.tirx.stage_transposed_loads import StageTransposedLoads
from xtir.passes.tirx.stmt_simplify import StmtSimplify
from xtir.passes.tirx.unmask_temporaries import UnmaskTemporaries
from xtir.passes.tirx.unroll_loop import UnrollLoop
from xtir.passes.tirx.vectorize_loop import VectorizeLoop

LOWERING: tuple[FunctionPass, ...] = (
    CanonicalizeLoop(),
    LowerInitBlock(),
    PlanAndUpdateBufferAllocationLocation(),
    ConvertBlocksToOpaque(),
    LowerMatchBuffer(),
    SerializeDependentLoops(),
    InsertBoundsChecks(),  # against the shapes that the user declared, so before they shrink
    CompactBufferAllocation(),
    LowerOpaqueBlock(),
    FlattenBuffer(),
    StmtSimplify(),
    InjectPrefetch(),
    StageTransposedLoads(),
    LoopPartition(),
    VectorizeLoop(),
    UnrollLoop(),
    StmtSimplify(),
    UnmaskTemporaries(),
    ExpandMath(),
    CollapseParallelLoops(),
)


@dataclass(frozen=True)
class LowerSTir(FunctionPass):
    """Runs the default lowering pipeline. Its result is ready for `convert-tirx-to-llvm`."""

    name = "lower-s-tir"

    def run(self, function: FuncOp) -> None:
        for step in LOWERING:
            step.run(function)
