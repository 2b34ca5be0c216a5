"""Schedules, their handles, their state and their traces."""

from xtir.s_tir.schedule import analysis, transform
from xtir.schedule.api import Schedule
from xtir.schedule.errors import ScheduleError
from xtir.schedule.handles import ExprRV, LoopRV, SBlockRV
from xtir.schedule.trace import Instruction, InstructionKind, Trace
from xtir.schedule.views import Dependency, DepKind, SBlockScope, ScheduleDebugMask, ScheduleState, StmtSRef

BlockRV = SBlockRV

__all__ = [
    "BlockRV", "DepKind", "Dependency", "ExprRV", "Instruction", "InstructionKind", "LoopRV", "SBlockRV",
    "SBlockScope", "Schedule", "ScheduleDebugMask", "ScheduleError", "ScheduleState", "StmtSRef", "Trace",
    "analysis", "transform",
]  # fmt: skip
