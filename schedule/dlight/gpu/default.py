"""The pass that gives every block threads, and changes nothing else."""

from __future__ import annotations

from dataclasses import dataclass

from xdsl.dialects.builtin import ModuleOp

from xtir.dialects.support.target import Target
from xtir.passes.analysis.kernels import IS_SCHEDULED
from xtir.passes.manager.base import NamedPass
from xtir.passes.manager.context import PassInfo
from xtir.passes.manager.module import PrimFunc
from xtir.schedule.core.schedule import Schedule
from xtir.schedule.dlight.choices import Choices
from xtir.schedule.dlight.gpu.function import schedule_function
from xtir.schedule.dlight.scheduling_pass import schedule_functions


@dataclass(frozen=True)
class DefaultGPUSchedule(NamedPass):
    """Fuses the independent loops of each block, binds them to blocks and threads, and inlines nothing.

    It marks the function `tirx.is_scheduled`, and leaves alone one that has the mark or is not for a GPU.
    `target` is for the functions that name none, and defaults to the current one.
    """

    name = "default-gpu-schedule"

    target: str | None = None

    @property
    def info(self) -> PassInfo:
        return PassInfo(0, "s_tir.DefaultGPUSchedule")

    def _schedule(self, func: PrimFunc) -> Schedule | None:
        given = func.attrs.get("target") or self.target or Target.current(allow_none=False)
        assert given is not None
        target = Target(given)
        if not target.is_gpu or func.attrs.get(IS_SCHEDULED):
            return None
        return schedule_function(func, target, None, Choices())

    def rewrite(self, module: ModuleOp) -> None:
        schedule_functions(module, self._schedule)
