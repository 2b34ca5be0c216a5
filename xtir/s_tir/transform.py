"""The passes that work on blocks, and those that remove them."""

from xtir.passes.stir.canonicalize_loop import CanonicalizeLoop
from xtir.passes.stir.compact_buffer_allocation import CompactBufferAllocation
from xtir.passes.stir.convert_blocks_to_opaque import ConvertBlocksToOpaque
from xtir.passes.stir.loop_partition import LoopPartition
from xtir.passes.stir.lower_init_block import LowerInitBlock
from xtir.passes.stir.lower_match_buffer import LowerMatchBuffer
from xtir.passes.stir.lower_opaque_block import LowerOpaqueBlock
from xtir.passes.stir.plan_and_update_buffer_allocation_location import PlanAndUpdateBufferAllocationLocation
from xtir.passes.tirx.stmt_simplify import StmtSimplify

__all__ = [
    "CanonicalizeLoop",
    "CompactBufferAllocation",
    "ConvertBlocksToOpaque",
    "LoopPartition",
    "LowerInitBlock",
    "LowerMatchBuffer",
    "LowerOpaqueBlock",
    "PlanAndUpdateBufferAllocationLocation",
    "StmtSimplify",
]
