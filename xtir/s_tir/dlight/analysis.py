"""What a rule may ask about the blocks of a schedule."""

from xtir.schedule.dlight.analysis import (
    IterInfo,
    SBlockInfo,
    get_root_block,
    get_sblock_info,
    normalize_prim_func,
)

__all__ = ["IterInfo", "SBlockInfo", "get_root_block", "get_sblock_info", "normalize_prim_func"]
