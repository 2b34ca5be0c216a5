"""Schedules, their default rules, and the passes on blocks."""

from xtir.s_tir import dlight, schedule, transform
from xtir.s_tir.schedule import SBlockScope, Schedule, ScheduleError, ScheduleState, StmtSRef, Trace
from xtir.schedule.intrinsics import TensorIntrin

__all__ = [
    "SBlockScope", "Schedule", "ScheduleError", "ScheduleState", "StmtSRef", "TensorIntrin", "Trace",
    "dlight", "schedule", "transform",
]  # fmt: skip
