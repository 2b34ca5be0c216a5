"""What is known about index variables at a point of a program, and proofs from it.

A proof tries intervals first, then one known fact at a time, then linear elimination. "No" always
means "not proved".
"""

from __future__ import annotations

import math
from collections.abc import Iterable, Sequence
from functools import reduce

from xtir.dialects.index import linear
from xtir.dialects.index.expr import Atom, Call, Expr, Monomial, Var, operands_of

Interval = tuple[float, float]
"""Inclusive bounds: integers, or infinities."""

_ANYTHING: Interval = (-math.inf, math.inf)
_MOST_CASE_SPLITS = 5
_LARGEST_SOUGHT_BOUND = 1 << 12


def _times(a: Interval, b: Interval) -> Interval:
    """Zero times an infinite bound is zero."""
    corners = [x * y if x and y else 0 for x in a for y in b]
    return min(corners), max(corners)


def _over(value: float, divisor: float) -> float:
    if math.isinf(value):
        return value
    if math.isinf(divisor):
        return -1 if value < 0 else 0
    return value // divisor


def _remainder_bounds(dividend: Interval, divisor: Interval) -> Interval:
    low, high = dividend
    least, most = divisor
    if least == most and math.isfinite(high - low) and low // least == high // least:
        return low % least, high % least
    if low >= 0:
        return 0, min(most - 1, high)
    return 0, most - 1


def _quotient_bounds(dividend: Interval, divisor: Interval) -> Interval:
    least, most = divisor
    corners = [_over(x, y) for x in dividend for y in (max(least, 1), most)]
    if least == 0:
        corners.append(0)
    return min(corners), max(corners)


def _is_linear(expr: Expr) -> bool:
    return all(len(monomial) == 1 for monomial in expr.terms)


class Facts:
    """An immutable set of conditions that hold."""

    __slots__ = ("_cache", "_narrowed", "_proved", "impossible", "known", "limits")

    def __init__(
        self,
        limits: dict[Atom, Interval] | None = None,
        known: tuple[Expr, ...] = (),
        impossible: bool = False,
    ) -> None:
        self.limits = limits or {}
        self.known = known
        """The conditions that `limits` cannot express."""
        self.impossible = impossible
        """The conditions are known to contradict each other, so the point is never reached."""
        self._cache: dict[Call, Interval] = {}
        self._proved: dict[Expr, bool] = {}
        self._narrowed: dict[tuple[Var, Expr, Expr], Facts] = {}

    def with_range(self, var: Var, start: Expr, stop: Expr) -> Facts:
        """These facts and `start <= var < stop`."""
        key = (var, start, stop)
        facts = self._narrowed.get(key)
        if facts is None:
            facts = self._narrowed[key] = self._with_range(var, start, stop)
        return facts

    def _with_range(self, var: Var, start: Expr, stop: Expr) -> Facts:
        low = self.bounds(start)[0]
        high = self.bounds(stop)[1] - 1
        facts = Facts({**self.limits, var: (low, high)}, self.known, self.impossible or low > high)
        if not start.terms and not stop.terms:
            return facts
        lows = [var.expr - e for e in operands_of("max", start)]
        highs = [e - 1 - var.expr for e in operands_of("min", stop)]
        return facts.assume([*lows, *highs, stop - start - 1])

    def assume(self, conditions: Iterable[Expr]) -> Facts:
        """These facts and `conditions`."""
        conditions = [part for condition in conditions for part in operands_of("min", condition)]
        if not conditions:
            return self
        facts = Facts(dict(self.limits), self.known, self.impossible)
        for condition in conditions:
            facts._learn(condition)
        return facts

    def _learn(self, condition: Expr) -> None:
        low, high = self.bounds(condition)
        self.impossible |= high < 0
        if low >= 0 or high < 0:
            return
        first, *others = condition.terms
        if not others and len(first) == 1:
            coefficient = condition.terms[first]
            bound = condition.offset // abs(coefficient)
            if coefficient > 0:
                self._limit(first[0], (-bound, math.inf))
            else:
                self._limit(first[0], (-math.inf, bound))
            if isinstance(first[0], Var):
                return
        elif condition.offset < 0:  # a positive product has no zero factor
            for atom in first:
                if all(atom in monomial for monomial in others) and self._atom_bounds(atom)[0] == 0:
                    self._limit(atom, (1, math.inf))
        if condition not in self.known:
            self.known += (condition,)

    def _limit(self, atom: Atom, interval: Interval) -> None:
        low, high = self._atom_bounds(atom)
        self.limits[atom] = max(low, interval[0]), min(high, interval[1])
        self._cache.clear()

    def bounds(self, expr: Expr) -> Interval:
        """Constant bounds of `expr`, by interval arithmetic."""
        low = high = expr.offset
        for monomial, coefficient in expr.terms.items():
            atom = monomial[0]
            if len(monomial) > 1:
                least, most = reduce(_times, map(self._atom_bounds, monomial))
            elif type(atom) is Var:
                least, most = self.limits.get(atom, _ANYTHING)
            else:
                least, most = self._atom_bounds(atom)
            if coefficient < 0:
                least, most = most, least
            low += least * coefficient
            high += most * coefficient
        return low, high

    def _atom_bounds(self, atom: Atom) -> Interval:
        if isinstance(atom, Var):
            return self.limits.get(atom, _ANYTHING)
        interval = self._cache.get(atom)
        if interval is None:
            low, high = self._call_bounds(atom)
            least, most = self.limits.get(atom, _ANYTHING)
            interval = self._cache[atom] = max(low, least), min(high, most)
        return interval

    def _call_bounds(self, call: Call) -> Interval:
        lhs = self.bounds(call.lhs)
        rhs = self.bounds(call.rhs)
        if call.kind == "min":
            return min(lhs[0], rhs[0]), min(lhs[1], rhs[1])
        if call.kind == "max":
            return max(lhs[0], rhs[0]), max(lhs[1], rhs[1])
        if rhs[0] < 0 or rhs[1] < 1:
            return _ANYTHING
        if call.kind == "mod":
            return _remainder_bounds(lhs, rhs)
        return _quotient_bounds(lhs, rhs)

    def evident(self, condition: Expr) -> bool:
        """A cheap proof of `condition`: by intervals, or from one known fact."""
        low, high = self.bounds(condition)
        if low >= 0 or self.impossible:
            return True
        if high < 0:
            return False
        used = condition.vars
        for fact in self.known:
            if not used.isdisjoint(fact.vars) and self.bounds(condition - fact)[0] >= 0:
                return True
        return False

    def proves(self, condition: Expr) -> bool:
        """Whether `condition >= 0` follows."""
        proved = self._proved.get(condition)
        if proved is None:
            proved = self._proved[condition] = self._proves(condition)
        return proved

    def _proves(self, condition: Expr) -> bool:
        if self.evident(condition):
            return True
        is_plain = _is_linear(condition) and not condition.has_calls
        if is_plain and all(condition.vars.isdisjoint(fact.vars) for fact in self.known):
            return False  # intervals are exact here
        return self.refutes([-condition - 1])

    def proves_all(self, conditions: Iterable[Expr]) -> bool:
        return all(self.proves(condition) for condition in conditions)

    def proves_equal(self, lhs: Expr, rhs: Expr) -> bool:
        return lhs == rhs or (self.proves(lhs - rhs) and self.proves(rhs - lhs))

    def refutes(self, conditions: Sequence[Expr], zeros: Sequence[Expr] = ()) -> bool:
        """Whether it is impossible that all `conditions` hold and all `zeros` are zero."""
        if self.impossible or any(self.bounds(c)[1] < 0 for c in conditions):
            return True
        if any(low > 0 or high < 0 for low, high in map(self.bounds, zeros)):
            return True
        relevant = list(conditions)
        others = list(self.known)
        used = frozenset().union(*[e.vars for e in (*conditions, *zeros)])
        while linked := [fact for fact in others if not used.isdisjoint(fact.vars)]:
            others = [fact for fact in others if used.isdisjoint(fact.vars)]
            relevant += linked
            used = used.union(*[fact.vars for fact in linked])
        return _System(self, relevant, zeros).refuted()

    def upper_bound(self, expr: Expr) -> int | None:
        """A constant that `expr` never exceeds, sharper than intervals where terms cancel."""
        high = self.bounds(expr)[1]
        if not expr.has_calls and math.isfinite(high):
            return int(high)
        exceeded = -1
        limit = 1
        while limit < high and not self.proves(limit - expr):
            if limit > _LARGEST_SOUGHT_BOUND:
                return int(high) if math.isfinite(high) else None
            exceeded = limit
            limit *= 16
        limit = int(min(limit, high))
        while limit - exceeded > 1:
            middle = (exceeded + limit) // 2
            if self.proves(middle - expr):
                limit = middle
            else:
                exceeded = middle
        return limit


def _limit_conditions(expr: Expr, limits: Interval) -> list[Expr]:
    low, high = limits
    conditions: list[Expr] = []
    if math.isfinite(low):
        conditions.append(expr - int(low))
    if math.isfinite(high):
        conditions.append(int(high) - expr)
    return conditions


class _System:
    """Conditions as linear rows: each monomial is a column, tied to the others by what it means."""

    def __init__(self, facts: Facts, conditions: list[Expr], zeros: Sequence[Expr]) -> None:
        self.facts = facts
        self.conditions = conditions
        self.columns: dict[Monomial, int] = {}
        self.rows: list[linear.Row] = []
        self.equalities: list[linear.Row] = []
        self.choices: list[tuple[linear.Row, linear.Row]] = []
        self.depth = 0
        for condition in list(conditions):
            self.require(condition)
        for zero in zeros:
            self.equalities.append(self.row(zero))

    def require(self, condition: Expr) -> None:
        self.rows.append(self.row(condition))

    def row(self, expr: Expr) -> linear.Row:
        terms: dict[int, int] = {}
        for monomial, coefficient in expr.terms.items():
            if monomial not in self.columns:
                self.columns[monomial] = len(self.columns)
                self.define(monomial)
            terms[self.columns[monomial]] = coefficient
        return terms, expr.offset

    def define(self, monomial: Monomial) -> None:
        value = Expr({monomial: 1}, 0)
        atom = monomial[0]
        low, high = self.facts.bounds(value)
        if math.isfinite(low):
            self.rows.append(({self.columns[monomial]: 1}, -int(low)))
        if math.isfinite(high):
            self.rows.append(({self.columns[monomial]: -1}, int(high)))
        if len(monomial) > 1:
            self.define_product(monomial)
        elif isinstance(atom, Call) and atom.divides:
            self.define_division(atom)
        elif isinstance(atom, Call):
            sign = 1 if atom.kind == "min" else -1
            # Neither gap is negative, and one of them is zero.
            gaps = self.row((atom.lhs - value) * sign), self.row((atom.rhs - value) * sign)
            self.rows += gaps
            self.choices.append(gaps)

    def define_division(self, call: Call) -> None:
        numerator = call.lhs
        divisor = call.rhs
        if not self.facts.evident(divisor - 1):
            return
        remainder = numerator - divisor * (numerator // divisor)
        if call.kind == "mod":
            self.equalities.append(self.row(remainder - call.expr))
        self.require(remainder)
        self.require(divisor - 1 - remainder)
        if call.kind == "floordiv" and divisor.terms:  # a < u * d gives a // d < u
            self.row(numerator)
            for condition in list(self.conditions):
                bound, rest = (condition + numerator + 1).divide(divisor)
                if self.facts.bounds(rest)[1] <= 0 and bound != 0:
                    self.conditions.append(bound - 1 - call.expr)
                    self.require(self.conditions[-1])

    def define_product(self, monomial: Monomial) -> None:
        """Multiply what is known of each factor by the product of the others, if that is not negative."""
        if self.depth > 1:
            return
        self.depth += 1
        for position, atom in enumerate(monomial):
            others = Expr({monomial[:position] + monomial[position + 1 :]: 1}, 0)
            floor = self.facts.bounds(others)[0]
            if floor < 0:
                continue
            about = [c for c in self.conditions if (atom,) in c.terms and len(c.terms) <= 2 and _is_linear(c)]
            if isinstance(atom, Call) and atom.kind == "mod" and self.facts.evident(atom.rhs - 1):
                about.append(atom.rhs - 1 - atom.expr)
            for condition in about + _limit_conditions(atom.expr, self.facts.bounds(atom.expr)):
                self.require(condition * (others - int(floor)))
        self.depth -= 1

    def refuted(self) -> bool:
        def search(equalities: list[linear.Row], choices: list[tuple[linear.Row, linear.Row]]) -> bool:
            if linear.refuted(self.rows, equalities):
                return True
            return bool(choices) and all(search([*equalities, gap], choices[1:]) for gap in choices[0])

        return search(self.equalities, self.choices[::-1][:_MOST_CASE_SPLITS])
