"""Finds two concrete iterations that conflict, for the message of a refusal."""

from __future__ import annotations

from collections.abc import Callable, Iterator
from itertools import islice

from xtir.dialects.index import Expr, Var, const
from xtir.dialects.indexed import show
from xtir.passes.analysis.accesses import Access

Iteration = dict[Var, Expr]

_MOST_ITERATIONS = 3000
_MOST_PAIRS = 100_000
_SYMBOLIC_SIZE = const(12)


def _iterations(access: Access, sizes: Iteration) -> Iterator[Iteration]:
    """Some iterations in their order: the first few and the last two of each loop, where tiles meet."""

    def extend(known: Iteration, depth: int) -> Iterator[Iteration]:
        if depth == len(access.loops):
            yield known
            return
        loop = access.loops[depth]
        values = range(loop.start.substitute(known).offset, loop.stop.substitute(known).offset, loop.step)
        for value in values if len(values) <= 6 else [*values[:3], *values[-2:]]:
            yield from extend(known | {loop.var: const(value)}, depth + 1)

    conditions = [condition for guard in access.context.guards for condition in guard.conditions]
    for iteration in islice(extend(sizes, 0), _MOST_ITERATIONS):
        if all(condition.substitute(iteration).offset >= 0 for condition in conditions):
            yield iteration


def _describe(access: Access, iteration: Iteration) -> str:
    return f"({', '.join(f'{show(loop.var.expr)}={iteration[loop.var]}' for loop in access.loops)})"


def witness(first: Access, second: Access, wanted: Callable[[Iteration, Iteration], bool]) -> str | None:
    """A sentence about two `wanted` iterations in which the accesses touch one element, if any are found."""
    sizes: Iteration = {}
    for access in (first, second):
        exprs = [*access.indices, *(e for loop in access.loops for e in (loop.start, loop.stop))]
        exprs += [condition for guard in access.context.guards for condition in guard.conditions]
        if access.loaded(exprs) or not all(guard.exact for guard in access.context.guards):
            return None
        free = frozenset().union(*[e.vars for e in exprs]) - {loop.var for loop in access.loops}
        sizes |= dict.fromkeys(sorted(free, key=lambda variable: variable.key), _SYMBOLIC_SIZE)
    touched: dict[tuple[Expr, ...], list[Iteration]] = {}
    for iteration in _iterations(second, sizes):
        touched.setdefault(tuple(e.substitute(iteration) for e in second.indices), []).append(iteration)
    elements = ((a, tuple(e.substitute(a) for e in first.indices)) for a in _iterations(first, sizes))
    pairs = ((a, b, element) for a, element in elements for b in touched.get(element, ()))
    for a, b, element in islice(pairs, _MOST_PAIRS):
        if wanted(a, b):
            verbs = ["writes" if access.writes else "reads" for access in (first, second)]
            given = "".join(f"{show(size.expr)}={value}, " for size, value in sizes.items())
            return (
                f"{f'With {given}iteration' if given else 'Iteration'} {_describe(first, a)} {verbs[0]} "
                f"{first}[{show(*element)}], which {_describe(second, b)} {verbs[1]}"
            )
    return None


def runs_before(first: Access, second: Access, depth: int) -> Callable[[Iteration, Iteration], bool]:
    """The pairs in which `first` comes first, within one iteration of `depth` loops."""
    shared = [loop.var for loop in first.loops[: first.shared_depth(second)]]

    is_first_in_text = first.before(second)

    def wanted(a: Iteration, b: Iteration) -> bool:
        early, late = ([iteration[variable].offset for variable in shared] for iteration in (a, b))
        return early[:depth] == late[:depth] and (early < late or (early == late and is_first_in_text))

    return wanted
