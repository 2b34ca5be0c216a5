"""Finds two concrete iterations that conflict, for the message of a refusal."""

from __future__ import annotations

from collections.abc import Callable, Iterator
from itertools import islice

from xtir.dialects.core.indexed import show
from xtir.dialects.index import Expr, Var, const
from xtir.dialects.index.expr import atom_key
from xtir.passes.analysis.accesses import Access, bounds_of, conditions_in, variables_in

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
        if len(values) > 6:
            values = [*values[:3], *values[-2:]]
        for value in values:
            yield from extend(known | {loop.var: const(value)}, depth + 1)

    conditions = conditions_in(access.context.guards)
    for iteration in islice(extend(sizes, 0), _MOST_ITERATIONS):
        if all(condition.substitute(iteration).offset >= 0 for condition in conditions):
            yield iteration


def _describe(access: Access, iteration: Iteration) -> str:
    values = [f"{show(loop.var.expr)}={iteration[loop.var]}" for loop in access.loops]
    return f"({', '.join(values)})"


def _element(access: Access, iteration: Iteration) -> tuple[Expr, ...]:
    return tuple(index.substitute(iteration) for index in access.indices)


def _meetings(first: Access, second: Access, sizes: Iteration) -> Iterator[tuple[Iteration, Iteration]]:
    touched: dict[tuple[Expr, ...], list[Iteration]] = {}
    for iteration in _iterations(second, sizes):
        touched.setdefault(_element(second, iteration), []).append(iteration)
    for iteration in _iterations(first, sizes):
        for other in touched.get(_element(first, iteration), []):
            yield iteration, other


def witness(first: Access, second: Access, wanted: Callable[[Iteration, Iteration], bool]) -> str | None:
    """A sentence about two `wanted` iterations in which the accesses touch one element, if any are found."""
    sizes: Iteration = {}
    for access in (first, second):
        exprs = [*access.indices, *bounds_of(access.loops), *conditions_in(access.context.guards)]
        if access.loaded(exprs) or not all(guard.exact for guard in access.context.guards):
            return None
        free = variables_in(exprs) - {loop.var for loop in access.loops}
        sizes |= dict.fromkeys(sorted(free, key=atom_key), _SYMBOLIC_SIZE)
    opening = "Iteration"
    if sizes:
        given = ", ".join(f"{show(size.expr)}={value}" for size, value in sizes.items())
        opening = f"With {given}, iteration"
    for a, b in islice(_meetings(first, second, sizes), _MOST_PAIRS):
        if wanted(a, b):
            return (
                f"{opening} {_describe(first, a)} {first.verb} {first}[{show(*_element(first, a))}], "
                f"which {_describe(second, b)} {second.verb}"
            )
    return None


def runs_before(first: Access, second: Access, depth: int) -> Callable[[Iteration, Iteration], bool]:
    """The pairs in which `first` comes first, within one iteration of `depth` loops."""
    shared = [loop.var for loop in first.loops[: first.shared_depth(second)]]
    is_first_in_text = first.before(second)

    def wanted(a: Iteration, b: Iteration) -> bool:
        early = [a[variable].offset for variable in shared]
        late = [b[variable].offset for variable in shared]
        return early[:depth] == late[:depth] and (early < late or (early == late and is_first_in_text))

    return wanted
