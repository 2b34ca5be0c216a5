"""Rewrites index expressions into smaller ones that are equal wherever the given facts hold."""

from __future__ import annotations

import math
from collections.abc import Iterable

from xtir.dialects.index.expr import Atom, Call, Expr, Var, apply, const, count_calls, maximum, operands_of
from xtir.dialects.index.facts import Facts


def single_values(variables: Iterable[Var], facts: Facts) -> dict[Var, Expr]:
    """The value of each variable that can take one only."""
    found: dict[Var, Expr] = {}
    for variable in variables:
        low, high = facts.bounds(variable.expr)
        if low == high:
            found[variable] = const(int(low))
    return found


def simplify(expr: Expr, facts: Facts, *, fold_variables: bool = False) -> Expr:
    """Simplify `expr`. With `fold_variables`, a variable that can take one value only becomes it."""
    if fold_variables:
        expr = expr.substitute(single_values(expr.vars, facts))
    if not expr.has_calls:
        return expr
    return _recombine(expr.map_atoms(lambda atom: _simplify_atom(atom, facts)), facts)


def simplify_conditions(
    conditions: Iterable[Expr], facts: Facts, *, fold_variables: bool = False
) -> list[Expr]:
    """Simplify a conjunction: `[]` if it always holds, `[-1]` if it never does."""
    kept: list[Expr] = []
    given = facts
    parts = [part for condition in conditions for part in operands_of("min", condition)]
    for part in parts:
        options = [simplify(o, given, fold_variables=fold_variables) for o in operands_of("max", part)]
        if any(facts.proves(option) for option in options):
            continue
        options = [option for option in options if not facts.proves(-option - 1)]
        if not options:
            return [const(-1)]
        condition = maximum(*options)
        if not any(k.terms == condition.terms and k.offset <= condition.offset for k in kept):
            kept = [k for k in kept if k.terms != condition.terms] + [condition]
            facts = facts.assume([condition])
    return kept


def _simplify_atom(atom: Atom, facts: Facts) -> Expr | None:
    if isinstance(atom, Var):
        return None
    low, high = facts.bounds(atom.expr)
    if low == high:
        return const(int(low))
    lhs = simplify(atom.lhs, facts)
    rhs = simplify(atom.rhs, facts)
    if lhs != atom.lhs or rhs != atom.rhs:
        return simplify(apply(atom.kind, lhs, rhs), facts)
    if not atom.divides:
        for small, large in ((lhs, rhs), (rhs, lhs)):
            if facts.proves(large - small):
                return small if atom.kind == "min" else large
        return None
    if rhs.terms:
        parts = _divide_by_symbol(lhs, rhs, facts)
    else:
        parts = _divide(lhs, rhs.offset, facts)
    if parts is None:
        return None
    quotient, remainder = parts
    return simplify(remainder if atom.kind == "mod" else quotient, facts)


def _period(value: Expr, divisor: int, facts: Facts) -> int | None:
    """`value // divisor`, if that is a constant."""
    low = facts.bounds(value)[0]
    if math.isinf(low):
        return None
    period = int(low) // divisor
    return period if facts.evident((period + 1) * divisor - 1 - value) else None


def _divide(value: Expr, divisor: int, facts: Facts) -> tuple[Expr, Expr] | None:
    """The quotient and remainder, where the low digits of `value` cannot carry into the high ones."""
    factors = {divisor, *(math.gcd(divisor, c) for c in value.terms.values())} - {1}
    for factor in sorted(factors, reverse=True):
        high, low = value.split_multiple(factor)
        period = _period(low, factor, facts)
        if period is not None:
            high += period
            rest = divisor // factor
            return high // rest, high % rest * factor + low - period * factor
    return None


def _divide_by_symbol(value: Expr, divisor: Expr, facts: Facts) -> tuple[Expr, Expr] | None:
    if not facts.evident(divisor - 1):
        return None
    quotient, rest = value.divide(divisor)
    if facts.evident(rest) and facts.proves(divisor - 1 - rest):
        return quotient, rest
    if quotient != 0 and len(rest.terms) < len(value.terms):
        return quotient + rest // divisor, rest % divisor
    return None


def _recombine(expr: Expr, facts: Facts) -> Expr:
    """Put digits back together: `x // c * c + x % c` is `x`."""
    calls = [atom for monomial in expr.terms for atom in monomial if isinstance(atom, Call) and atom.divides]
    if len(calls) < 2:
        return expr
    for call in calls:
        if call.kind == "mod" and facts.evident(call.rhs - 1):
            expanded = call.lhs - call.rhs * simplify(call.lhs // call.rhs, facts)
            replacements: dict[Atom, Expr] = {call: expanded}
            candidate = expr.map_atoms(replacements.get)
            if count_calls(candidate) < count_calls(expr):
                return _recombine(candidate, facts)
    return expr
