"""What a rule may ask about the blocks of a schedule."""

from xtir.s_tir.dlight.analysis import common_analysis, gemv
from xtir.s_tir.dlight.analysis.common_analysis import (
    BufferInfo,
    IterInfo,
    SBlockInfo,
    collect_block_iter_vars_used_in_access_region,
    collect_vars_used_in_prim_expr,
    detect_dominant_read,
    get_max_shared_memory_per_block,
    get_max_threads_per_block,
    get_root_block,
    get_sblock_info,
    is_broadcast_epilogue,
    normalize_prim_func,
)
from xtir.s_tir.dlight.analysis.gemv import get_reduction_expr, is_gemv, normalize

__all__ = [
    "BufferInfo", "IterInfo", "SBlockInfo", "collect_block_iter_vars_used_in_access_region",
    "collect_vars_used_in_prim_expr", "common_analysis", "detect_dominant_read", "gemv",
    "get_max_shared_memory_per_block", "get_max_threads_per_block", "get_reduction_expr", "get_root_block",
    "get_sblock_info", "is_broadcast_epilogue", "is_gemv", "normalize", "normalize_prim_func",
]  # fmt: skip
