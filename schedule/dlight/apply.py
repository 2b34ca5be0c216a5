"""The passes that schedule a module by rules."""

from __future__ import annotations

from dataclasses import dataclass

from xdsl.dialects.builtin import ModuleOp

from xtir.dialects.support import plugins
from xtir.dialects.support.errors import XtirError
from xtir.dialects.support.target import Target
from xtir.passes.analysis.cooperation import kernels_by_hand
from xtir.passes.analysis.kernels import IS_SCHEDULED
from xtir.passes.manager.base import NamedPass, Pass
from xtir.passes.manager.context import PassInfo
from xtir.passes.manager.module import PrimFunc
from xtir.passes.stir.form_blocks import FormBlocks
from xtir.schedule.core.schedule import Schedule
from xtir.schedule.dlight import adreno, cpu, gpu
from xtir.schedule.dlight.rule import ADDED_RULES, SCOPED_RULES, ScheduleRule
from xtir.schedule.dlight.scheduling_pass import schedule_functions

_INFO = PassInfo(0, "s_tir.ApplyDefaultSchedule")


def default_rules(target: Target | None = None) -> list[ScheduleRule]:
    """What `schedule="default"` applies on `target`; with none, the rules for every target."""
    plugins.load()
    *for_pixels, adreno_fallback = adreno.default_rules()
    *for_gpus, gpu_fallback = gpu.default_rules()
    built_in = [*cpu.default_rules(), *for_pixels, *for_gpus, adreno_fallback, gpu_fallback]
    if target is not None:
        built_in = [rule for rule in built_in if rule.is_target_available(target)]
    return [*reversed(SCOPED_RULES.all()), *ADDED_RULES, *built_in]


class ApplyDefaultSchedule(Pass):
    """Schedules each function by the first of `rules` that fits it, and marks it `tirx.is_scheduled`.

    Functions that have the mark, or whose threads are written by hand, are left alone. The target is the
    function's own, or else the current one.
    """

    def __init__(self, *rules: ScheduleRule) -> None:
        for rule in rules:
            if not isinstance(rule, ScheduleRule):
                raise XtirError(f"ApplyDefaultSchedule takes rules, such as dl.cpu.Matmul(), not {rule!r}")
        self.rules = rules

    @property
    def info(self) -> PassInfo:
        return _INFO

    def cache_key(self) -> str | None:
        keys = [rule.cache_key() for rule in self.rules]
        return None if None in keys else repr(keys)

    def schedule(self, func: PrimFunc) -> Schedule | None:
        """What the first rule that fits makes of one function. Its trace has the steps."""
        if func.attrs.get(IS_SCHEDULED) or kernels_by_hand(func.op):
            return None
        target = Target(func.attrs.get("target") or Target.current(allow_none=False) or "llvm")
        for rule in self.rules:
            if not rule.is_target_available(target):
                continue
            space = rule.apply(func, target, False)
            if space is None:
                continue
            if isinstance(space, list) and len(space) == 1:
                space = space[0]
            if not isinstance(space, Schedule):
                raise XtirError(f"the rule {type(rule).__name__} must return None or one Schedule")
            return space
        return None

    def rewrite(self, module: ModuleOp) -> None:
        schedule_functions(module, self.schedule)


@dataclass(frozen=True)
class ApplyTargetRules(NamedPass):
    """Schedules each function by the DLight rules of its target, and marks it `tirx.is_scheduled`.

    `target` is for the functions that name none. It defaults to the current one, and then to this host.
    Plain loops first get blocks from `form-blocks`.
    """

    name = "apply-default-schedule"
    target: str | None = None

    @property
    def info(self) -> PassInfo:
        return _INFO

    def cache_key(self) -> str | None:
        rules = ApplyDefaultSchedule(*default_rules()).cache_key()
        return None if rules is None else f"{self!r} {rules}"

    def rewrite(self, module: ModuleOp) -> None:
        with Target(self.target or Target.current() or "llvm"):
            FormBlocks().rewrite(module)
            ApplyDefaultSchedule(*default_rules()).rewrite(module)
