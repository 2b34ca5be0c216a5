"""Turns a dependence that a step would break into an error, with two iterations that show it."""

from __future__ import annotations

import itertools
from collections.abc import Callable, Sequence

from xtir.dialects import stir, tirx
from xtir.dialects.kernels.rewriting import enclosing
from xtir.dialects.support.errors import quote
from xtir.passes.analysis.accesses import Access
from xtir.passes.analysis.dependence import Dependence, may_precede
from xtir.passes.analysis.witness import Iteration, runs_before, witness
from xtir.schedule.core.errors import Advice, ScheduleError, describe


def owner(access: Access) -> str:
    """The block that has the access, as a message names it."""
    block = enclosing(access.op, stir.BlockOp)
    return "a statement outside any block" if block is None else describe(block)


def conflict_error(
    problem: str,
    found: Dependence,
    wanted: Callable[[Iteration, Iteration], bool],
    outcome: str,
    remedy: Advice,
) -> ScheduleError:
    first = found.first
    second = found.second

    def detail() -> str:
        general = (
            f"It may be that one iteration {first.verb} an element of {first} that another {second.verb}"
        )
        sentence = f"{witness(first, second, wanted) or general}; {outcome}."
        other = quote(second.op)
        if other in ("", quote(first.op)):
            return sentence
        return f"{other}\n  {sentence}"

    return ScheduleError(problem, first.op, detail=detail, remedy=remedy)


def carried_error(problem: str, found: Dependence, loop: tirx.ForOp, remedy: Advice) -> ScheduleError:
    ordered = runs_before(found.first, found.second, found.first.analysis.depth(loop))
    return conflict_error(
        problem,
        found,
        lambda a, b: ordered(a, b) and a[loop.var] != b[loop.var],
        "they must run in that order",
        remedy,
    )


def require_none_precedes(
    early: Sequence[Access], late: Sequence[Access], depth: int, outcome: str, remedy: Advice
) -> None:
    """Refuse if one of `early` may come before one of `late` that it conflicts with, within `depth` loops."""
    for first, second in itertools.product(early, late):
        conflict = first.buffer is second.buffer and (first.writes or second.writes)
        if conflict and may_precede(first, second, depth):
            problem = f"would change the order in which {owner(first)} and {owner(second)} use {first}"
            wanted = runs_before(first, second, depth)
            raise conflict_error(problem, Dependence(first, second), wanted, outcome, remedy)
