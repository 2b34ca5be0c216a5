"""Rules, the pass that applies them, and the steps that they share."""

from xtir.s_tir.dlight.base import common_schedules, schedule_rule, transform, utils
from xtir.s_tir.dlight.base.common_schedules import try_inline, try_inline_contiguous_spatial
from xtir.s_tir.dlight.base.schedule_rule import ScheduleRule
from xtir.s_tir.dlight.base.transform import ApplyDefaultSchedule
from xtir.s_tir.dlight.base.utils import (
    auto_vectorize,
    get_bytes,
    get_extent,
    max_threads_per_block,
    suggest_threads_per_block,
)

__all__ = [
    "ApplyDefaultSchedule", "ScheduleRule", "auto_vectorize", "common_schedules", "get_bytes", "get_extent",
    "max_threads_per_block", "schedule_rule", "suggest_threads_per_block", "transform", "try_inline",
    "try_inline_contiguous_spatial", "utils",
]  # fmt: skip
