"""The spaces that a search draws from. Each makes a schedule of a function from some `Choices`."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from functools import partial

from xtir.dialects.sched.handles import SBlockRV
from xtir.dialects.support.errors import XtirError
from xtir.dialects.support.target import Target
from xtir.passes.manager.module import PrimFunc
from xtir.schedule.core.lookups import loops_around
from xtir.schedule.core.pieces import schedule_in_pieces
from xtir.schedule.core.schedule import Schedule
from xtir.schedule.core.trace import Decision, Instruction
from xtir.schedule.dlight.apply import ApplyDefaultSchedule, default_rules
from xtir.schedule.dlight.choices import Choices
from xtir.schedule.dlight.cpu.scheduler import CPUScheduler
from xtir.schedule.dlight.gpu.pointwise import bind_outer_loops
from xtir.schedule.dlight.gpu.scheduler import GPUScheduler
from xtir.schedule.dlight.rule import SCOPED_RULES, BlockRule, ScheduleRule
from xtir.schedule.dlight.scheduler import Scheduler
from xtir.schedule.dlight.stages import is_hand_scheduled, is_open_stage
from xtir.schedule.search import generic, generic_gpu

Space = Callable[[PrimFunc, Target, Choices], Schedule]
_DRAWS = 1 << 10
"""How many seeds a knob has that stands for a sampling step with too many outcomes to list."""


def _stages_and_others(
    scheduler: Scheduler, blocks: list[SBlockRV]
) -> tuple[list[SBlockRV], Iterator[SBlockRV]]:
    """The blocks that have a nest to themselves; and the others, while their nests are unscheduled."""
    stages = [block for block in scheduler.each(blocks) if is_open_stage(scheduler.op(block))]
    others = (block for block in blocks if block not in stages and not is_hand_scheduled(scheduler.op(block)))
    return stages, others


def _generic_on_cpu(scheduler: CPUScheduler, blocks: list[SBlockRV]) -> None:
    stages, others = _stages_and_others(scheduler, blocks)
    for block in others:
        if loops_around(scheduler.op(block)):
            scheduler.tries(scheduler.sch.parallel, scheduler.sch.get_loops(block)[0])
    generic.tile_stages(scheduler, stages)
    scheduler.finish()


def _generic_on_gpu(scheduler: GPUScheduler, blocks: list[SBlockRV]) -> None:
    stages, others = _stages_and_others(scheduler, blocks)
    for block in others:
        bind_outer_loops(scheduler, block)
    generic_gpu.tile_stages(scheduler, stages)
    scheduler.finish()


def generic_space(func: PrimFunc, target: Target, choices: Choices) -> Schedule:
    """Multi-level tiling of every block that has a nest to itself."""

    def strategy(sch: Schedule, blocks: list[SBlockRV]) -> None:
        if target.is_gpu:
            _generic_on_gpu(GPUScheduler(sch, target, choices), blocks)
        else:
            _generic_on_cpu(CPUScheduler(sch, target, choices), blocks)

    return schedule_in_pieces(func, strategy)


def _redrawn(func: PrimFunc, found: object, choices: Choices) -> Schedule:
    """One of some schedules, replayed with a knob for each sampling step."""
    given = found if isinstance(found, list) else [found]
    schedules = [sch for sch in given if isinstance(sch, Schedule)]
    if not given or len(schedules) < len(given):
        raise XtirError(f"a space gives a Schedule or a list of them, not {found!r}")
    trace = schedules[choices.pick("variant", 0, range(len(schedules)))].trace
    sch = Schedule(func)

    def decide(inst: Instruction, inputs: object, attrs: object, decision: Decision) -> Decision:
        weights = inst.op.arguments.get("probs")
        if weights is None:
            sch.seed(choices.pick("draw", 1, range(1, _DRAWS)))
            return None
        assert isinstance(decision, int)
        return choices.pick("sample", decision, (n for n, weight in enumerate(weights) if weight > 0))

    trace.apply_to_schedule(sch, decision_provider=decide)
    return sch


@dataclass(frozen=True)
class RuleSpace:
    """That of the first rule that fits. A built-in rule runs anew for each candidate, and so adapts."""

    rules: Sequence[ScheduleRule]

    @staticmethod
    def built_in() -> RuleSpace:
        """Without those of a database, which would move the default that all times are relative to."""
        return RuleSpace([rule for rule in default_rules() if rule not in SCOPED_RULES.all()])

    def default(self, func: PrimFunc, target: Target, choices: Choices | None = None) -> Schedule:
        with target:
            return ApplyDefaultSchedule(*self.rules).schedule(func) or Schedule(func)

    def __call__(self, func: PrimFunc, target: Target, choices: Choices) -> Schedule:
        for rule in self.rules:
            if not rule.is_target_available(target):
                continue
            if isinstance(rule, BlockRule) and type(rule).apply is BlockRule.apply:
                if rule.fits(func, target):
                    return rule.schedule(func, target, choices)
                continue
            found = rule.apply(func, target, True)
            if found is not None:
                return _redrawn(func, found, choices)
        return Schedule(func)


def _function_space(
    apply: Callable[[Schedule], object], func: PrimFunc, target: Target, choices: Choices
) -> Schedule:
    sch = Schedule(func, seed=1)
    found = apply(sch)
    return _redrawn(func, sch if found is None else found, choices)


def spaces_for(wanted: str | ScheduleRule | Callable[[Schedule], object]) -> dict[str, Space]:
    """By the names that the database has them under."""
    built_in: dict[str, Space] = {"rules": RuleSpace.built_in(), "generic": generic_space}
    if isinstance(wanted, ScheduleRule):
        return {f"rule {type(wanted).__name__}": RuleSpace([wanted])}
    if callable(wanted):
        return {f"function {getattr(wanted, '__name__', '')}": partial(_function_space, wanted)}
    if wanted not in ("all", *built_in):
        raise XtirError(
            f'space is "all", "rules", "generic", a rule or a function of a Schedule, not {wanted!r}'
        )
    return {name: space for name, space in built_in.items() if wanted in ("all", name)}
