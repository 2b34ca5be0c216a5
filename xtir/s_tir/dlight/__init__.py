"""Rules that schedule a function by its structure, with no tuning."""

from xtir.s_tir.dlight import analysis, base, cpu, gpu
from xtir.s_tir.dlight.analysis import IterInfo, SBlockInfo, normalize_prim_func
from xtir.s_tir.dlight.base import (
    ApplyDefaultSchedule,
    ScheduleRule,
    try_inline,
    try_inline_contiguous_spatial,
)

__all__ = [
    "ApplyDefaultSchedule", "IterInfo", "SBlockInfo", "ScheduleRule", "analysis", "base", "cpu", "gpu",
    "normalize_prim_func", "try_inline", "try_inline_contiguous_spatial",
]  # fmt: skip
