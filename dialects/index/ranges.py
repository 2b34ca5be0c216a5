"""Symbolic bounds of an index expression as some of its variables run over their ranges."""

from __future__ import annotations

from collections.abc import Mapping

from xtir.dialects.index.expr import ZERO, Atom, Expr, Var, apply, const
from xtir.dialects.index.facts import Facts
from xtir.dialects.index.simplify import simplify

Ranges = Mapping[Var, tuple[Expr, Expr]]
"""The start and the stop of each variable. They may depend on the other variables."""


def interval(expr: Expr, ranges: Ranges, facts: Facts) -> tuple[Expr, Expr] | None:
    """Inclusive bounds of `expr` that are free of the variables in `ranges`, if there are any."""
    moving, fixed = expr.partition(ranges)
    low = high = fixed
    for monomial, coefficient in moving.terms.items():
        a = b = const(coefficient)
        for atom in sorted(monomial, key=lambda atom: ranges.keys().isdisjoint(atom.vars)):
            bounds = _atom_interval(atom, ranges, facts)
            if bounds is None:
                return None
            if not a.terms and a == b:
                a, b = (bounds[0] * a, bounds[1] * a) if a.offset > 0 else (bounds[1] * a, bounds[0] * a)
            elif not facts.evident(bounds[0]):
                return None
            elif bounds[0] == bounds[1] or facts.evident(a):
                a, b = a * bounds[0], b * bounds[1]
            elif facts.evident(-b):
                a, b = a * bounds[1], b * bounds[0]
            else:
                return None
        low, high = low + a, high + b
    return low, high


def _atom_interval(atom: Atom, ranges: Ranges, facts: Facts) -> tuple[Expr, Expr] | None:
    if ranges.keys().isdisjoint(atom.vars):
        return atom.expr, atom.expr
    if isinstance(atom, Var):
        start, last = interval(ranges[atom][0], ranges, facts), interval(ranges[atom][1] - 1, ranges, facts)
        return None if start is None or last is None else (start[0], last[1])
    lhs, rhs = interval(atom.lhs, ranges, facts), interval(atom.rhs, ranges, facts)
    if not atom.divides:
        if lhs is None or rhs is None:
            return None
        return apply(atom.kind, lhs[0], rhs[0]), apply(atom.kind, lhs[1], rhs[1])
    if rhs is None or rhs[0] != rhs[1] or not facts.evident(rhs[0] - 1):
        return None
    divisor = rhs[0]
    whole_period = (ZERO, divisor - 1) if atom.kind == "mod" else None
    if lhs is None:
        return whole_period
    first, last = simplify(lhs[0] // divisor, facts), simplify(lhs[1] // divisor, facts)
    if atom.kind == "floordiv":
        return first, last
    if first != last:
        return whole_period
    low = simplify(lhs[0] % divisor, facts)
    return low, low + lhs[1] - lhs[0]
