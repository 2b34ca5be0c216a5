"""Reads index expressions as mixed-radix numbers: which variables they determine, and how to invert them."""

from __future__ import annotations

import math
from collections.abc import Callable, Collection, Iterator, Sequence

from xtir.dialects.index.expr import ZERO, Atom, Call, Expr, Var, atom_key, const
from xtir.dialects.index.facts import Facts
from xtir.dialects.index.simplify import simplify


def _digits(expr: Expr, unknown: Callable[[Atom], bool]) -> Iterator[tuple[Atom, Expr, Expr]]:
    """Each unknown atom that has a known weight, with that weight and the other terms; heaviest first."""
    found: list[tuple[Atom, Expr, Expr]] = []
    for atom in sorted({a for monomial in expr.terms for a in monomial if unknown(a)}, key=atom_key):
        weight = {tuple(a for a in m if a != atom): c for m, c in expr.terms.items() if atom in m}
        if not any(m.count(atom) > 1 for m in expr.terms) and not any(unknown(a) for m in weight for a in m):
            slope = Expr({m: c for m, c in weight.items() if m}, weight.get((), 0))
            found.append((atom, slope, expr - slope * atom.expr))
    found.sort(
        key=lambda d: (
            max(map(len, d[1].terms), default=0),
            sum(map(abs, d[1].terms.values())),
            abs(d[1].offset),
        )
    )
    return reversed(found)


def _unknown_part(expr: Expr, unknown: Callable[[Atom], bool]) -> Expr:
    return Expr({m: c for m, c in expr.terms.items() if any(map(unknown, m))}, 0)


def _quotient(remainder: Call, facts: Facts) -> Expr:
    return simplify(remainder.lhs // remainder.rhs, facts)


def determined(
    first: Sequence[Expr], first_facts: Facts, second: Sequence[Expr], second_facts: Facts,
    varying: Collection[Var], shared: Collection[Var],
) -> set[Atom]:  # fmt: skip
    """The atoms that have equal values at two points, given that `first` at one equals `second` at the other.

    Only `varying` variables may differ between the points; `shared` ones exist at both.
    """
    free, common = set(varying), frozenset(shared)
    known: set[Atom] = set()

    def unknown(atom: Atom) -> bool:
        return atom not in known and not free.isdisjoint(atom.vars)

    def peel(a: Expr, b: Expr) -> tuple[Expr, Expr] | None:
        """Drop a digit that outweighs the rest on both sides, and so must be equal."""
        if _unknown_part(a, unknown) - a != _unknown_part(b, unknown) - b + const((b - a).offset):
            return None
        a, b = _unknown_part(a, unknown) + a.offset, _unknown_part(b, unknown) + b.offset
        theirs = {atom: (slope, rest) for atom, slope, rest in _digits(b, unknown)}
        for atom, slope, rest in _digits(a, unknown):
            if atom not in theirs or theirs[atom][0] != slope or not (atom.vars & free) <= common:
                continue
            other, weight = theirs[atom][1], -slope if not slope.terms and slope.offset < 0 else slope
            low = min(first_facts.bounds(rest)[0], second_facts.bounds(other)[0])
            limit = ZERO if math.isinf(low) else weight + int(low) - 1
            if math.isfinite(low) and first_facts.proves(limit - rest) and second_facts.proves(limit - other):
                known.add(atom)
                free.discard(atom)  # pyright: ignore[reportArgumentType]
                return rest, other
        return None

    pairs, joined, progress = list(zip(first, second)), set(), True
    while progress and free:
        progress = False
        for number, pair in enumerate(pairs):
            while (rest := peel(*pair)) is not None:
                pairs[number] = pair = rest
                progress = True
        for call in sorted(known - joined, key=atom_key):
            if isinstance(call, Call) and call.divides and free.isdisjoint(call.rhs.vars):
                if call.kind == "mod" and first_facts.evident(call.rhs - 1):
                    quotients = {_quotient(call, facts) for facts in (first_facts, second_facts)}
                    if len(quotients) == 1 and _unknown_part(quotients.pop(), unknown) == 0:
                        joined.add(call)
                        pairs.append((call.lhs, call.lhs))
                        progress = True
    return known


def is_injective(exprs: Sequence[Expr], variables: Collection[Var], facts: Facts) -> bool:
    """Whether different values of `variables` always give different values of `exprs`."""
    moving = {v for v in variables if (bounds := facts.bounds(v.expr))[0] != bounds[1]}
    exprs = [simplify(e, facts, fold_variables=True) for e in exprs]
    return moving <= determined(exprs, facts, exprs, facts, moving, moving)


def invert(
    exprs: Sequence[Expr], targets: Sequence[Var], variables: Collection[Var], facts: Facts
) -> dict[Var, Expr]:
    """Those of `variables` that can be recovered from `targets`, the values of `exprs`."""
    points = {v: facts.bounds(v.expr) for v in variables}
    solved: dict[Atom, Expr] = {v: const(int(low)) for v, (low, high) in points.items() if low == high}
    exprs = [simplify(e, facts, fold_variables=True) for e in exprs]

    def unknown(atom: Atom) -> bool:
        return atom not in solved and any(v in points and v not in solved for v in atom.vars)

    def value(expr: Expr) -> Expr:
        variables = {atom: e for atom, e in solved.items() if isinstance(atom, Var)}
        return expr.map_atoms(
            lambda atom: solved[atom] if atom in solved else atom.expr.substitute(variables)
        )

    pending, joined = [(e, target.expr) for e, target in zip(exprs, targets)], set()
    while pending:
        pending.sort(key=lambda equation: -len(_unknown_part(equation[0], unknown).terms))
        expr, target = pending.pop()
        moving = _unknown_part(expr, unknown)
        target, digits = target - value(expr - moving), list(_digits(moving, unknown))
        for atom, slope, rest in digits:
            rest = _unknown_part(rest, unknown)
            sign = -1 if not slope.terms and slope.offset < 0 else 1
            low = facts.bounds(rest * sign)[0]
            if math.isinf(low):
                break
            shifted, weight = target * sign - int(low), value(slope) * sign
            solved[atom], target = shifted // weight, (shifted % weight + int(low)) * sign
        for call in sorted(solved, key=atom_key):
            if isinstance(call, Call) and call.kind == "mod" and call not in joined:
                if _unknown_part(quotient := _quotient(call, facts), unknown) == 0:
                    joined.add(call)
                    pending.append((call.lhs, value(quotient) * value(call.rhs) + solved[call]))
    forward = dict(zip(targets, exprs))
    return {
        v: solved[v]
        for v in variables
        if v in solved and facts.proves_equal(simplify(solved[v].substitute(forward), facts), v.expr)
    }
