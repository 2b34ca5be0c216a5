"""TVM's spellings of the `space` of a search."""

from collections.abc import Callable

from xtir.schedule.core.schedule import Schedule


def ScheduleFn(sch_fn: Callable[[Schedule], object]) -> Callable[[Schedule], object]:
    """The space of a function that schedules with sampled decisions."""
    return sch_fn


def PostOrderApply() -> str:
    """All the built-in spaces."""
    return "all"
