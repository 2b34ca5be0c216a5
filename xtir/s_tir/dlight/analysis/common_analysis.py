"""Questions about any block."""

from xtir.schedule.dlight.analysis import (
    BufferInfo,
    IterInfo,
    SBlockInfo,
    get_root_block,
    get_sblock_info,
    normalize_prim_func,
)
from xtir.schedule.dlight.base import get_max_shared_memory_per_block, get_max_threads_per_block
from xtir.schedule.dlight.patterns import (
    collect_block_iter_vars_used_in_access_region,
    collect_vars_used_in_prim_expr,
    detect_dominant_read,
    is_broadcast_epilogue,
)

__all__ = [
    "BufferInfo", "IterInfo", "SBlockInfo", "collect_block_iter_vars_used_in_access_region",
    "collect_vars_used_in_prim_expr", "detect_dominant_read", "get_max_shared_memory_per_block",
    "get_max_threads_per_block", "get_root_block", "get_sblock_info", "is_broadcast_epilogue",
    "normalize_prim_func",
]  # fmt: skip
