"""Schedules, their handles, their state and their traces."""

from xtir.dialects.sched.handles import ExprRV, LoopRV, SBlockRV
from xtir.s_tir.schedule import analysis, instruction, schedule, state, testing, trace, transform
from xtir.schedule.core.errors import ScheduleError
from xtir.schedule.core.schedule import Schedule
from xtir.schedule.core.trace import Instruction, InstructionKind, Trace
from xtir.schedule.core.views import (
    Dependency,
    DepKind,
    SBlockScope,
    ScheduleDebugMask,
    ScheduleState,
    StmtSRef,
)

BlockRV = SBlockRV

__all__ = [
    "BlockRV", "DepKind", "Dependency", "ExprRV", "Instruction", "InstructionKind", "LoopRV", "SBlockRV",
    "SBlockScope", "Schedule", "ScheduleDebugMask", "ScheduleError", "ScheduleState", "StmtSRef", "Trace",
    "analysis", "instruction", "schedule", "state", "testing", "trace", "transform",
]  # fmt: skip
