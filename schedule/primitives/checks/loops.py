"""The preconditions on the loops that a primitive is given."""

from __future__ import annotations

from collections.abc import Sequence

from xtir.dialects import stir, tirx
from xtir.schedule.core.errors import ScheduleError, describe
from xtir.schedule.core.lookups import loops_around, only_child
from xtir.schedule.primitives.checks import remedies


def require_plain(loop: tirx.ForOp) -> None:
    """The loop is about to be replaced, so it must have nothing that would be lost."""
    if loop.attributes:
        lost = "annotations"
    elif loop.thread is not None:
        lost = "thread binding"
    else:
        return
    remedy = "Annotate and bind loops after they have their final form."
    raise ScheduleError(f"would lose the {lost} of loop {loop.label}", loop, remedy=remedy)


def require_perfect(nest: Sequence[tirx.ForOp]) -> None:
    for outer, inner in zip(nest, nest[1:]):
        if only_child(outer) is not inner:
            problem = f"needs loop {inner.label} to be the only statement of loop {outer.label}"
            early = remedies.earlier(
                "Do this step before other blocks are moved between the loops.", *remedies.MOVES
            )
            remedy = (
                (remedies.OUTERMOST_FIRST,)
                if inner.is_ancestor(outer)
                else (early, "Take loops that hold only each other.")
            )
            raise ScheduleError(problem, outer, remedy=remedy)


def require_independent_bounds(nest: Sequence[tirx.ForOp], outer: Sequence[tirx.ForOp]) -> None:
    for loop in nest:
        used = loop.start.vars | loop.stop.vars
        for other in outer:
            if other.var in used:
                problem = f"needs the bounds of loop {loop.label} not to depend on loop {other.label}"
                raise ScheduleError(
                    problem, loop, remedy="Give the loop constant bounds, and its block a T.where."
                )


def require_around(loop: tirx.ForOp, block: stir.BlockOp) -> None:
    if loop not in loops_around(block):
        raise ScheduleError(f"needs loop {loop.label} to be around {describe(block)}", loop)
