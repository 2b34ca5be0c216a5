"""Symbolic bounds of an index expression as some of its variables run over their ranges."""

from __future__ import annotations

from collections.abc import Mapping

from xtir.dialects.index.expr import ZERO, Atom, Expr, Var, apply, const
from xtir.dialects.index.facts import Facts
from xtir.dialects.index.simplify import simplify

Ranges = Mapping[Var, tuple[Expr, Expr]]
"""The start and the stop of each variable. They may depend on the other variables."""


_Bounds = tuple[Expr, Expr]


def interval(expr: Expr, ranges: Ranges, facts: Facts) -> _Bounds | None:
    """Inclusive bounds of `expr` that are free of the variables in `ranges`, if there are any."""
    moving, fixed = expr.partition(ranges)
    low = high = fixed
    for monomial, coefficient in moving.terms.items():
        term: _Bounds | None = const(coefficient), const(coefficient)
        for atom in sorted(monomial, key=lambda atom: ranges.keys().isdisjoint(atom.vars)):
            factor = _atom_interval(atom, ranges, facts)
            if factor is None:
                return None
            term = _times(term, factor, facts)
            if term is None:
                return None
        low += term[0]
        high += term[1]
    return low, high


def _times(term: _Bounds, factor: _Bounds, facts: Facts) -> _Bounds | None:
    low, high = term
    least, most = factor
    if not low.terms and low == high:
        if low.offset > 0:
            return least * low, most * low
        return most * low, least * low
    if not facts.evident(least):
        return None
    if least == most or facts.evident(low):
        return low * least, high * most
    if facts.evident(-high):
        return low * most, high * least
    return None


def _atom_interval(atom: Atom, ranges: Ranges, facts: Facts) -> _Bounds | None:
    if ranges.keys().isdisjoint(atom.vars):
        return atom.expr, atom.expr
    if isinstance(atom, Var):
        start, stop = ranges[atom]
        first = interval(start, ranges, facts)
        last = interval(stop - 1, ranges, facts)
        if first is None or last is None:
            return None
        return first[0], last[1]
    lhs = interval(atom.lhs, ranges, facts)
    rhs = interval(atom.rhs, ranges, facts)
    if rhs is None:
        return None
    if not atom.divides:
        if lhs is None:
            return None
        return apply(atom.kind, lhs[0], rhs[0]), apply(atom.kind, lhs[1], rhs[1])
    divisor = rhs[0]
    if divisor != rhs[1] or not facts.evident(divisor - 1):
        return None
    if atom.kind == "mod":
        return _remainder_interval(lhs, divisor, facts)
    return None if lhs is None else _quotient_interval(lhs, divisor, facts)


def _quotient_interval(dividend: _Bounds, divisor: Expr, facts: Facts) -> _Bounds:
    return simplify(dividend[0] // divisor, facts), simplify(dividend[1] // divisor, facts)


def _remainder_interval(dividend: _Bounds | None, divisor: Expr, facts: Facts) -> _Bounds:
    if dividend is not None:
        first, last = _quotient_interval(dividend, divisor, facts)
        if first == last:
            low = simplify(dividend[0] % divisor, facts)
            return low, low + dividend[1] - dividend[0]
    return ZERO, divisor - 1
