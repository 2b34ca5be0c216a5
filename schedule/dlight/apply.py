"""The passes that schedule a module by rules."""

from __future__ import annotations

from dataclasses import dataclass

from xdsl.context import Context
from xdsl.dialects.builtin import ModuleOp
from xdsl.passes import ModulePass

from xtir.dialects import plugins
from xtir.dialects.errors import XtirError
from xtir.dialects.rewriting import paused_gc
from xtir.dialects.target import Target
from xtir.passes.analysis.cooperation import kernels_by_hand
from xtir.passes.analysis.kernels import IS_SCHEDULED
from xtir.schedule.core.interpreter import replace_functions
from xtir.schedule.core.schedule import Schedule
from xtir.schedule.dlight import adreno, cpu, gpu
from xtir.schedule.dlight.rule import ScheduleRule
from xtir.script.module import IRModule, PrimFunc, renew_defs


def default_rules(target: Target | None = None) -> list[ScheduleRule]:
    """What `schedule="default"` applies on `target`; with none, the rules for every target."""
    plugins.load()
    (*for_pixels, for_any), (*for_gpus, last) = adreno.default_rules(), gpu.default_rules()
    own = [*cpu.default_rules(), *for_pixels, *for_gpus, for_any, last]
    return [
        *plugins.scoped_rules.get()[::-1],
        *plugins.added_rules,
        *(rule for rule in own if target is None or rule.is_target_available(target)),
    ]


class ApplyDefaultSchedule:
    """Schedules each function by the first of `rules` that fits it, and marks it `tirx.is_scheduled`.

    Functions that have the mark, or whose threads are written by hand, are left alone. The target is the
    function's own, or else the current one.
    """

    def __init__(self, *rules: ScheduleRule) -> None:
        for rule in (rule for rule in rules if not isinstance(rule, ScheduleRule)):
            raise XtirError(f"ApplyDefaultSchedule takes rules, such as dl.cpu.Matmul(), not {rule!r}")
        self.rules = rules

    def schedule(self, func: PrimFunc) -> Schedule | None:
        """What the first rule that fits makes of one function. Its trace has the steps."""
        if func.attrs.get(IS_SCHEDULED) or kernels_by_hand(func.op):
            return None
        target = Target(func.attrs["target"]) if "target" in func.attrs else Target.current(allow_none=False)
        assert target is not None
        for rule in (rule for rule in self.rules if rule.is_target_available(target)):
            if (space := rule.apply(func, target, False)) is not None:
                first, *others = space if isinstance(space, list) and space else [space]
                if others or not isinstance(first, Schedule):
                    raise XtirError(f"the rule {type(rule).__name__} must return None or one Schedule")
                return first
        return None

    def __call__(self, mod: IRModule) -> IRModule:
        """The scheduled module; `mod` is not changed."""
        mod = IRModule.from_expr(mod)
        functions: dict[str, PrimFunc] = {}
        with paused_gc():
            for name, func in mod.prim_funcs.items():
                if (sch := self.schedule(renew_defs(func))) is not None:
                    functions[name] = sch.mod[sch.func_working_on or "main"].with_attr(IS_SCHEDULED, True)
        return mod.with_functions(functions)


@dataclass(frozen=True)
class ApplyTargetRules(ModulePass):
    """Schedules each function by the DLight rules of its target, and marks it `tirx.is_scheduled`.

    `target` is for the functions that name none. It defaults to the current one, and then to this host.
    """

    name = "apply-default-schedule"
    target: str | None = None

    def apply(self, ctx: Context, op: ModuleOp) -> None:
        with Target(self.target or Target.current() or "llvm"):
            replace_functions(
                op, ApplyDefaultSchedule(*default_rules())(IRModule.from_op(op, skip_foreign=True))
            )
