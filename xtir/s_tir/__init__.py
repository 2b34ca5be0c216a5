"""Schedules, their default rules, and the passes on blocks."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

from xtir.passes.manager.module import renew_defs
from xtir.s_tir import dlight, pipeline, sblock_scope, schedule, stmt, tensor_intrin, transform
from xtir.s_tir.schedule import SBlockScope, Schedule, ScheduleError, ScheduleState, StmtSRef, Trace
from xtir.s_tir.stmt import MatchBufferRegion, SBlock, SBlockRealize
from xtir.schedule.intrinsics.registry import TensorIntrin

if TYPE_CHECKING:
    from xtir.s_tir import meta_schedule

__all__ = [
    "MatchBufferRegion", "SBlock", "SBlockRealize", "SBlockScope", "Schedule", "ScheduleError",
    "ScheduleState", "StmtSRef", "TensorIntrin", "Trace", "dlight", "meta_schedule", "pipeline", "renew_defs",
    "sblock_scope", "schedule", "stmt", "tensor_intrin", "transform",
]  # fmt: skip


def __getattr__(name: str) -> Any:
    """It loads the compiler, so it waits for its first use."""
    if name != "meta_schedule":
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    return import_module(f"{__name__}.{name}")
