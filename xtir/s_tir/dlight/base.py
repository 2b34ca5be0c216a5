"""Rules, the pass that applies them, and the steps that they share."""

from xtir.schedule.dlight.apply import ApplyDefaultSchedule
from xtir.schedule.dlight.base import (
    auto_vectorize,
    get_bytes,
    get_extent,
    max_threads_per_block,
    suggest_threads_per_block,
    try_inline,
    try_inline_contiguous_spatial,
)
from xtir.schedule.dlight.rule import ScheduleRule

__all__ = [
    "ApplyDefaultSchedule", "ScheduleRule", "auto_vectorize", "get_bytes", "get_extent",
    "max_threads_per_block", "suggest_threads_per_block", "try_inline", "try_inline_contiguous_spatial",
]  # fmt: skip
