"""Questions about a schedule that change nothing."""

from xdsl.dialects.func import FuncOp

from xtir.dialects import stir
from xtir.dialects.kernels.rewriting import find
from xtir.dialects.sched.handles import SBlockRV
from xtir.passes.analysis import scopes
from xtir.schedule.core.lookups import scope_of
from xtir.schedule.core.schedule import Schedule
from xtir.schedule.intrinsics.mapping import (
    AutoTensorizeMappingInfo,
    TensorizeInfo,
    get_auto_tensorize_mapping_info,
    get_tensorize_loop_mapping,
    suggest_index_map,
)

__all__ = [
    "AutoTensorizeMappingInfo", "TensorizeInfo", "get_auto_tensorize_mapping_info",
    "get_tensorize_loop_mapping", "has_block", "is_output_block", "suggest_index_map",
]  # fmt: skip


def has_block(sch: Schedule, block_name: str) -> bool:
    """Whether any function has a block of this name."""
    blocks = (block for func in sch.mod.functions.values() for block in find(func.op, stir.BlockOp))
    return block_name == "root" or any(block.label == block_name for block in blocks)


def is_output_block(sch: Schedule, block: SBlockRV) -> bool:
    """Whether it writes a buffer from outside its scope."""
    op = sch.op_of(block)
    return not isinstance(op, FuncOp) and scopes.is_output_block(op, scope_of(op))
