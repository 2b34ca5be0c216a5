"""Schedules, their default rules, and the passes on blocks."""

from xtir.s_tir import dlight, pipeline, schedule, transform
from xtir.s_tir.schedule import SBlockScope, Schedule, ScheduleError, ScheduleState, StmtSRef, Trace
from xtir.schedule.intrinsics import TensorIntrin
from xtir.script.module import renew_defs

__all__ = [
    "SBlockScope", "Schedule", "ScheduleError", "ScheduleState", "StmtSRef", "TensorIntrin", "Trace",
    "dlight", "pipeline", "renew_defs", "schedule", "transform",
]  # fmt: skip
