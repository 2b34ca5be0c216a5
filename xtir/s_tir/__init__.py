"""Schedules, their default rules, and the passes on blocks."""

from xtir.s_tir import dlight, transform
from xtir.schedule.api import Schedule
from xtir.schedule.errors import ScheduleError
from xtir.schedule.trace import Trace

__all__ = ["Schedule", "ScheduleError", "Trace", "dlight", "transform"]
