"""Rules that schedule a function by its structure, with no tuning."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

from xtir.s_tir.dlight import adreno, analysis, base, cpu, gpu
from xtir.s_tir.dlight.analysis import IterInfo, SBlockInfo, normalize_prim_func
from xtir.s_tir.dlight.base import (
    ApplyDefaultSchedule,
    ScheduleRule,
    auto_vectorize,
    max_threads_per_block,
    suggest_threads_per_block,
    try_inline,
    try_inline_contiguous_spatial,
)

if TYPE_CHECKING:
    from xtir.s_tir.dlight import benchmark

__all__ = [
    "ApplyDefaultSchedule", "IterInfo", "SBlockInfo", "ScheduleRule", "adreno", "analysis", "auto_vectorize",
    "base", "benchmark", "cpu", "gpu", "max_threads_per_block", "normalize_prim_func",
    "suggest_threads_per_block", "try_inline", "try_inline_contiguous_spatial",
]  # fmt: skip


def __getattr__(name: str) -> Any:
    """It loads the compiler, so it waits for its first use."""
    if name != "benchmark":
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    return import_module(f"{__name__}.{name}")
