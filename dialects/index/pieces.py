"""Shortens nested minima and maxima, by taking an expression apart into the cases that they tell apart.

Each slice of a slice mentions the earlier length several times, so a chain would grow exponentially.
"""

from __future__ import annotations

from bisect import bisect_right
from collections.abc import Iterator
from fractions import Fraction
from typing import NamedTuple

from xtir.dialects.index.expr import (
    LARGEST_MERGED_DIVISOR,
    ZERO,
    Atom,
    Call,
    Expr,
    Var,
    apply,
    const,
    count_calls,
    maximum,
    minimum,
    variables,
)
from xtir.dialects.index.facts import Facts
from xtir.dialects.index.simplify import simplify

_MOST_PIECES = 32
_MOST_CALLS = 64


class _Piece(NamedTuple):
    """Where `facts` hold, the expression equals `value`, which has no minimum or maximum."""

    facts: Facts
    value: Expr


def _replaced(expr: Expr, call: Call, value: Expr) -> Expr:
    def replace(atom: Atom) -> Expr | None:
        if isinstance(atom, Var):
            return None
        if atom == call:
            return value
        return apply(atom.kind, _replaced(atom.lhs, call, value), _replaced(atom.rhs, call, value))

    return expr.map_atoms(replace)


def _slope(expr: Expr) -> Fraction | None:
    """How fast an expression in one variable grows on average, if it only divides by constants."""
    total = Fraction(0)
    for (atom, *others), coefficient in expr.terms.items():
        if others:
            return None
        if isinstance(atom, Var):
            total += coefficient
            continue
        inner = _slope(atom.lhs)
        if inner is None or atom.rhs.terms:
            return None
        if atom.kind == "floordiv":
            total += inner * coefficient / atom.rhs.offset
    return total


def _as_one_quotient(expr: Expr, facts: Facts) -> Expr:
    """Repeated halving stays one division: `(n + 1) // 2 - (n + 1) // 4` is `(n + 3) // 4`."""
    if count_calls(expr) < 2 or len(expr.vars) != 1:
        return expr
    slope = _slope(expr)
    if slope is None or slope.numerator != 1 or slope.denominator > LARGEST_MERGED_DIVISOR:
        return expr
    (variable,) = expr.vars
    divisor = slope.denominator

    def at(place: int) -> int:
        return expr.substitute({variable: const(place)}).offset

    first_step = bisect_right(range(divisor), at(0), key=at)
    guess = (variable.expr + divisor - first_step) // divisor + at(0)
    return guess if facts.proves_equal(guess, expr) else expr


def _pieces(expr: Expr, facts: Facts) -> list[_Piece] | None:
    """None if there are too many."""
    found: list[_Piece] = []
    pending = [(facts, expr)]
    while pending:
        if len(found) + len(pending) > _MOST_PIECES:
            return None
        known, rest = pending.pop()
        call = next((call for call in rest.calls() if not call.divides), None)
        if call is None:
            found.append(_Piece(known, _as_one_quotient(rest, known)))
            continue
        # A tie goes to the right operand, which is the constant if there is one.
        takes_right = call.lhs - call.rhs if call.kind == "min" else call.rhs - call.lhs
        for condition, value in ((takes_right, call.rhs), (-takes_right - 1, call.lhs)):
            if not known.proves(-condition - 1):
                pending.append((known.assume([condition]), _replaced(rest, call, value)))
    return found


def _least_of(pieces: list[_Piece], values: list[Expr], floor: Expr | None) -> list[Expr]:
    """Some of `values` whose minimum, raised to `floor`, equals every piece. Empty if none are found."""
    if floor is not None and not all(piece.facts.proves(piece.value - floor) for piece in pieces):
        return []
    reached: dict[Expr, set[int]] = {}
    for value in values:
        bound = value if floor is None else maximum(value, floor)
        if all(piece.facts.proves(bound - piece.value) for piece in pieces):
            reached[value] = {n for n, piece in enumerate(pieces) if piece.facts.proves(piece.value - value)}
    chosen: list[Expr] = []
    missing = set(range(len(pieces)))
    while missing:
        best = max(reached, key=lambda value: len(reached[value] & missing), default=None)
        if best is None or missing.isdisjoint(reached[best]):
            return []
        chosen.append(best)
        missing -= reached[best]
    return chosen


def _forms(pieces: list[_Piece]) -> Iterator[Expr]:
    """Expressions that equal every piece: `max(min(a, b, ...), c)`, and `min(max(a, b, ...), c)`."""
    values = [piece.value for piece in pieces]
    # Where a variable has one value only, many expressions describe a piece. These two are the plainest.
    values += [simplify(piece.value, piece.facts, fold_variables=True) for piece in pieces]
    values += [variable.expr for variable in variables(values)]
    values = sorted(dict.fromkeys(values), key=lambda value: (count_calls(value), len(value.terms)))
    negated = [_Piece(piece.facts, -piece.value) for piece in pieces]
    for limit in dict.fromkeys([None, ZERO, *values]):
        chosen = _least_of(pieces, values, limit)
        if chosen:
            least = minimum(*chosen)
            yield least if limit is None else maximum(least, limit)
        floor = None if limit is None else -limit
        chosen = _least_of(negated, [-value for value in values], floor)
        if chosen:
            greatest = maximum(*(-value for value in chosen))
            yield greatest if limit is None else minimum(greatest, limit)


def shortened(expr: Expr, facts: Facts) -> Expr:
    """An expression that equals `expr` where `facts` hold, and has fewer calls if one is found."""
    if count_calls(expr) > _MOST_CALLS:
        return expr
    pieces = _pieces(expr, facts)
    if not pieces:
        return expr
    return min([expr, *_forms(pieces)], key=count_calls)
