"""The pass that gives every block threads, and changes nothing else."""

from __future__ import annotations

from dataclasses import dataclass

from xdsl.context import Context
from xdsl.dialects.builtin import ModuleOp
from xdsl.passes import ModulePass

from xtir.dialects.target import Target
from xtir.passes.analysis.kernels import IS_SCHEDULED
from xtir.passes.context import PassInfo
from xtir.passes.infrastructure import Pass
from xtir.schedule.core.interpreter import replace_functions
from xtir.schedule.dlight.choices import Choices
from xtir.schedule.dlight.gpu.function import schedule_function
from xtir.script.module import IRModule


@dataclass(frozen=True)
class DefaultGPUSchedule(ModulePass, Pass):
    """Fuses the independent loops of each block, binds them to blocks and threads, and inlines nothing.

    It marks the function `tirx.is_scheduled`, and leaves alone one that has the mark or is not for a GPU.
    `target` is for the functions that name none, and defaults to the current one.
    """

    name = "default-gpu-schedule"

    target: str | None = None

    @property
    def info(self) -> PassInfo:
        return PassInfo(0, "s_tir.DefaultGPUSchedule")

    def apply(self, ctx: Context, op: ModuleOp) -> None:
        replace_functions(op, self.transform(IRModule.from_op(op, skip_foreign=True)))

    def transform(self, mod: IRModule) -> IRModule:
        for name, func in mod.prim_funcs.items():
            given = func.attrs.get("target") or self.target or Target.current(allow_none=False)
            assert given is not None
            target = Target(given)
            if target.is_gpu and not func.attrs.get(IS_SCHEDULED):
                scheduled = schedule_function(func, target, None, Choices()).mod["main"]
                mod = mod.with_functions({name: scheduled.with_attr(IS_SCHEDULED, True)})
        return mod
