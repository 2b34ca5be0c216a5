"""Schedules and their handles."""

from xtir.dialects.sched.handles import ExprRV, LoopRV, SBlockRV
from xtir.schedule.core.errors import ScheduleError
from xtir.schedule.core.schedule import Schedule

__all__ = ["ExprRV", "LoopRV", "SBlockRV", "Schedule", "ScheduleError"]
