"""What a rule is."""

from __future__ import annotations

from collections.abc import Callable
from functools import partial
from typing import ClassVar

from xtir.dialects import stir
from xtir.dialects.kernels.rewriting import find
from xtir.dialects.support import plugins
from xtir.dialects.support.errors import XtirError
from xtir.dialects.support.settings import Setting
from xtir.dialects.support.target import Target
from xtir.passes.manager.module import PrimFunc
from xtir.schedule.core.schedule import Schedule
from xtir.schedule.dlight.choices import Choices, variants

Space = Schedule | list[Schedule] | None


class ScheduleRule:
    """Schedules the functions that it recognizes."""

    def apply(self, func: PrimFunc, target: Target, tunable: bool) -> Space:
        """None if the rule does not fit. Otherwise a schedule, or with `tunable` any number of them."""
        raise NotImplementedError(f"{type(self).__name__} must define apply(func, target, tunable)")

    def why_not(self, func: PrimFunc) -> str:
        """What `xtir explain` says of a function that the rule does not fit."""
        return "its apply returned None"

    def is_target_available(self, target: Target) -> bool:
        """A rule is passed over on the targets for which this is false."""
        return True

    def cache_key(self) -> str | None:
        """Text that stands for what it does; None if it is code that the cache cannot know."""
        return type(self).__qualname__ if plugins.is_versioned(type(self)) else None

    @staticmethod
    def from_callable(name: str) -> Callable[[Callable[[PrimFunc, Target, bool], Space]], ScheduleRule]:
        """A decorator that turns a function of `(func, target, tunable)` into a rule of a class `name`."""

        def decorate(function: Callable[[PrimFunc, Target, bool], Space]) -> ScheduleRule:
            members = {
                "apply": staticmethod(function),
                "__doc__": function.__doc__,
                "__module__": function.__module__,
            }
            return type(name, (ScheduleRule,), members)()

        return decorate


class CPUScheduleRule(ScheduleRule):
    """The base of a rule of your own for CPUs."""

    def is_target_available(self, target: Target) -> bool:
        return not target.is_gpu


class GPUScheduleRule(ScheduleRule):
    """The base of a rule of your own for any GPU."""

    def is_target_available(self, target: Target) -> bool:
        return target.is_gpu


class BlockRule(ScheduleRule):
    """A rule that fits a function with a block of some kind."""

    NEEDS: ClassVar[str]
    """What a block must do for the rule to fit."""

    def matches(self, block: stir.BlockOp) -> bool:
        raise NotImplementedError

    def schedule(self, func: PrimFunc, target: Target, choices: Choices) -> Schedule:
        raise NotImplementedError

    def fits(self, func: PrimFunc, target: Target) -> bool:
        return self.is_target_available(target) and any(map(self.matches, find(func.op, stir.BlockOp)))

    def apply(self, func: PrimFunc, target: Target, tunable: bool) -> Space:
        if not self.fits(func, target):
            return None
        strategy = partial(self.schedule, func, target)
        return variants(strategy) if tunable else strategy(Choices())

    def why_not(self, func: PrimFunc) -> str:
        labels = [f'"{block.label}"' for block in find(func.op, stir.BlockOp)]
        if not labels:
            return "the function has no T.sblock"
        if len(labels) > 8:
            labels[8:] = ["..."]
        return f"no block {self.NEEDS}; the blocks are {', '.join(labels)}"


ADDED_RULES: list[ScheduleRule] = []
"""What `register_rule` has been given."""
SCOPED_RULES: Setting[ScheduleRule] = Setting()
"""Those of the tuning databases that are in use."""


def register_rule(rule: ScheduleRule) -> ScheduleRule:
    """Have `schedule="default"` try a rule before the built-in ones."""
    if not isinstance(rule, ScheduleRule):
        raise XtirError(f"register_rule takes an instance of ScheduleRule, not {rule!r}")
    ADDED_RULES.append(rule)
    return rule
