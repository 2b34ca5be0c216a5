"""The exact set of values that index expressions take over a nest of loops, where that set is a box.

The nest is rewritten by steps that keep the set: a condition on one variable narrows its range; two
variables that occur only as `c * x + y` become one; a variable that is divided becomes its quotient and
remainder. This undoes any chain of splits and fusions.
"""

from __future__ import annotations

import itertools
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass

from xtir.dialects.index import ZERO, Call, Expr, Facts, Var, maximum, minimum, simplify
from xtir.dialects.index.expr import atom_key, operands_of
from xtir.passes.analysis.accesses import Loop, bounds_of, variables_in

_MOST_STEPS = 200


@dataclass(frozen=True)
class Span:
    """The integers that are at least all of `lows` and at most all of `highs`."""

    lows: tuple[Expr, ...]
    highs: tuple[Expr, ...]

    @staticmethod
    def of(low: Expr, high: Expr) -> Span:
        return Span(tuple(operands_of("max", low)), tuple(operands_of("min", high)))

    def __and__(self, other: Span) -> Span:
        return Span(self.lows + other.lows, self.highs + other.highs)

    def conditions(self, value: Expr) -> list[Expr]:
        """That `value` lies in the span."""
        return [value - low for low in self.lows] + [high - value for high in self.highs]

    def nonempty(self) -> list[Expr]:
        return [high - low for low in self.lows for high in self.highs]

    def scaled(self, factor: Expr, low: Expr, high: Expr) -> Span:
        """The hull of `factor * x + y` for x in the span and y from `low` to `high`."""
        lows = self.lows
        highs = self.highs
        if _is_negative_number(factor):
            lows, highs = highs, lows
        return Span(tuple(e * factor + low for e in lows), tuple(e * factor + high for e in highs))

    def substitute(self, mapping: Mapping[Var, Expr]) -> Span:
        return Span(
            tuple(e.substitute(mapping) for e in self.lows), tuple(e.substitute(mapping) for e in self.highs)
        )

    def pruned(self, facts: Facts) -> Span:
        """Without the bounds that others imply."""

        def strongest(bounds: Sequence[Expr], sign: int) -> tuple[Expr, ...]:
            kept: list[Expr] = []
            for bound in bounds:
                if not any(facts.proves((other - bound) * sign) for other in kept):
                    kept = [other for other in kept if not facts.proves((bound - other) * sign)] + [bound]
            return tuple(kept)

        return Span(strongest(self.lows, 1), strongest(self.highs, -1))


@dataclass
class Image:
    """A box, which is reached where `conditions` hold; `once` says that no point of it is reached twice."""

    spans: list[Span]
    conditions: list[Expr]
    once: bool

    def contains(self, point: Sequence[Expr]) -> list[Expr]:
        conditions: list[Expr] = []
        for span, value in zip(self.spans, point):
            conditions += span.conditions(value)
        return conditions + self.conditions

    def includes(self, other: Image, facts: Facts) -> bool:
        point = [Var("point").expr for _ in self.spans]
        return facts.assume(other.contains(point)).proves_all(self.contains(point))


def exact_image(
    exprs: Sequence[Expr], loops: Sequence[Loop], conditions: Iterable[Expr], facts: Facts
) -> Image | None:
    """The values of `exprs` over the iterations of `loops` that meet `conditions`. `facts` hold outside."""
    variables = {loop.var for loop in loops}
    if not variables.isdisjoint(variables_in(bounds_of(loops))):
        return None
    nest = _Nest(list(exprs), [part for c in conditions for part in operands_of("min", c)], facts)
    for loop in loops:
        nest.require([loop.stop - loop.start - 1])
        if loop.step == 1:
            nest.spans[loop.var] = Span.of(loop.start, loop.stop - 1)
        else:
            counter = nest.fresh(Span.of(ZERO, loop.extent - 1))
            nest.rewrite({loop.var: loop.start + counter * loop.step})
    nest.rewrite({})
    for _ in range(_MOST_STEPS):
        if not (nest.fix_point() or nest.absorb() or nest.merge() or nest.divide()):
            return nest.result()
    return None


class _Nest:
    def __init__(self, exprs: list[Expr], conditions: list[Expr], facts: Facts) -> None:
        self.exprs = exprs
        self.conditions = conditions
        self.outer = facts
        self.spans: dict[Var, Span] = {}
        self.required: list[Expr] = []
        self.once = True

    def require(self, conditions: Iterable[Expr]) -> None:
        """The image is empty unless `conditions` hold, so they may be assumed from here on."""
        doubtful = [condition for condition in conditions if not self.outer.evident(condition)]
        self.required += doubtful
        self.outer = self.outer.assume(doubtful)

    def fresh(self, span: Span) -> Expr:
        variable = Var("z")
        self.spans[variable] = span
        return variable.expr

    def free(self, expr: Expr) -> list[Var]:
        return sorted(self.spans.keys() & expr.vars, key=atom_key)

    def _rewritten(self, mapping: Mapping[Var, Expr]) -> list[Expr]:
        exprs = [e.substitute(mapping) for e in (*self.exprs, *self.conditions)]
        if not any(any(e.calls()) for e in exprs):
            return exprs
        facts = self.outer
        for variable, span in self.spans.items():
            facts = facts.with_range(
                variable, maximum(*span.lows), minimum(*[high + 1 for high in span.highs])
            )
        return [simplify(e, facts) for e in exprs]

    def _commit(self, exprs: list[Expr], removed: Iterable[Var]) -> None:
        count = len(self.exprs)
        self.exprs = exprs[:count]
        self.conditions = exprs[count:]
        for variable in removed:
            self.spans.pop(variable, None)

    def rewrite(self, mapping: Mapping[Var, Expr]) -> None:
        self._commit(self._rewritten(mapping), mapping)

    def fix_point(self) -> bool:
        points = {v: s.lows[0] for v, s in self.spans.items() if len(s.lows) == 1 and s.lows == s.highs}
        if points:
            self.rewrite(points)
        return bool(points)

    def _narrow(self, variable: Var, condition: Expr) -> bool:
        """Make a condition on one variable a part of its span, if it is linear."""
        parts = _undivided(condition, [variable]).linear_in(variable)
        if parts is None:
            return False
        slope = parts[0].constant
        if not slope:
            return False
        bound = simplify(parts[1] // abs(slope), self.outer)
        narrowed = Span((-bound,), ()) if slope > 0 else Span((), (bound,))
        self.spans[variable] = (self.spans[variable] & narrowed).pruned(self.outer)
        return True

    def absorb(self) -> bool:
        for condition in self.conditions:
            free = self.free(condition)
            if not free:
                self.require([condition])
            elif len(free) > 1 or not self._narrow(free[0], condition):
                continue
            self.conditions.remove(condition)
            return True
        return False

    def _sums(self) -> Iterator[Expr]:
        for expr in (*self.conditions, *self.exprs):
            yield from (call.lhs for call in expr.calls())
            yield expr

    def _slopes(self, total: Expr, free: Sequence[Var]) -> dict[Var, Expr]:
        """The fixed weights that variables have in a sum, outside its divisions, minima and maxima."""
        plain_terms = {
            monomial: coefficient
            for monomial, coefficient in total.terms.items()
            if not any(isinstance(atom, Call) and self.free(atom.expr) for atom in monomial)
        }
        plain = Expr(plain_terms, 0)
        slopes: dict[Var, Expr] = {}
        for variable in free:
            parts = plain.linear_in(variable)
            if parts is not None and parts[0] != 0 and not self.free(parts[0]):
                slopes[variable] = parts[0]
        return slopes

    def _fills_gaps(self, variable: Var, ratio: Expr) -> bool:
        """Whether it takes at least as many values as lie between two multiples of `ratio`."""
        span = self.spans[variable]
        if len(span.lows) != 1 or len(span.highs) != 1:
            return False
        size = -ratio if _is_negative_number(ratio) else ratio
        return self.outer.evident(size - 1) and self.outer.evident(span.highs[0] - span.lows[0] + 1 - size)

    def _neighbours(self) -> Iterator[tuple[Var, Var, Expr]]:
        """Each `(x, y, c)` such that a multiple of `c * x + y` is part of some sum, and y leaves no gaps."""
        for total in self._sums():
            free = self.free(total)
            if len(free) < 2:
                continue
            slopes = self._slopes(total, free)
            for y, x in itertools.permutations(slopes, 2):
                ratio, rest = slopes[x].divide(slopes[y])
                if rest == 0 and self._fills_gaps(y, ratio):
                    yield x, y, ratio

    def merge(self) -> bool:
        for x, y, ratio in self._neighbours():
            (low,) = self.spans[y].lows
            (high,) = self.spans[y].highs
            z = self.fresh(self.spans[x].scaled(ratio, low, high))
            exact = high - low + 1 in (ratio, -ratio)
            exprs = [e.substitute({y: z - ratio * x.expr}) for e in (*self.exprs, *self.conditions)]
            merged = not any(x in e.vars for e in exprs)
            if not merged and high - low + 1 == ratio:  # x may have been simplified out of its sum
                exprs = self._rewritten({x: (z - low) // ratio, y: (z - low) % ratio + low})
                merged = _calls(exprs) <= _calls([*self.exprs, *self.conditions])
            if merged:
                if not exact:
                    self.require(self.spans[x].nonempty())
                self.once &= exact
                self._commit(exprs, (x, y))
                self.rewrite({})
                return True
            self._commit([*self.exprs, *self.conditions], z.vars)
        return False

    def _quotients(self, span: Span, divisor: Expr) -> tuple[Span, bool]:
        """The span of the quotients, and whether each comes with all its remainders."""
        starts = [low.divide(divisor) for low in span.lows]
        stops = [(high + 1).divide(divisor) for high in span.highs]
        rests = [rest for _, rest in (*starts, *stops)]
        whole = all(simplify(rest % divisor, self.outer) == 0 for rest in rests)
        if whole and divisor.terms and all(rest == 0 for rest in rests):
            return Span(tuple(q for q, _ in starts), tuple(q - 1 for q, _ in stops)), True
        lows = tuple(simplify(low // divisor, self.outer) for low in span.lows)
        highs = tuple(simplify(high // divisor, self.outer) for high in span.highs)
        return Span(lows, highs), whole

    def _divide_at(self, call: Call) -> bool:
        free = self.free(call.lhs)
        divisor = call.rhs
        if not call.divides or len(free) != 1 or self.free(divisor) or not self.outer.evident(divisor - 1):
            return False
        (z,) = free
        sign = call.lhs.stride(z)
        if sign not in (1, -1):
            return False
        offset = call.lhs - z.expr * sign
        span = self.spans[z].scaled(ZERO + sign, offset, offset)
        quotients, whole = self._quotients(span, divisor)
        quotient = self.fresh(quotients)
        remainder = self.fresh(Span.of(ZERO, divisor - 1))
        exprs = self._rewritten({z: (quotient * divisor + remainder - offset) * sign})
        if not whole:
            if remainder.vars & variables_in(exprs):
                self._commit([*self.exprs, *self.conditions], quotient.vars | remainder.vars)
                return False
            self.require(span.nonempty())
        self._commit(exprs, [z])
        return True

    def divide(self) -> bool:
        calls = [call for e in (*self.exprs, *self.conditions) for call in e.calls()]
        return any(self._divide_at(call) for call in calls)

    def result(self) -> Image | None:
        if self.conditions:
            return None
        spans: list[Span] = []
        unused = dict(self.spans)
        for expr in self.exprs:
            free = self.free(expr)
            if not free:
                spans.append(Span((expr,), (expr,)))
                continue
            sign = expr.stride(free[0])
            if len(free) > 1 or free[0] not in unused or sign not in (1, -1):
                return None
            offset = expr - free[0].expr * sign
            spans.append(unused.pop(free[0]).scaled(ZERO + sign, offset, offset))
        for span in unused.values():
            self.require(span.nonempty())
        return Image(spans, self.required, self.once and not unused)


def _is_negative_number(expr: Expr) -> bool:
    return not expr.terms and expr.offset < 0


def _calls(exprs: Sequence[Expr]) -> int:
    return sum(1 for e in exprs for _ in e.calls())


def _undivided(condition: Expr, free: Sequence[Var]) -> Expr:
    """`a // d + k >= 0` as `a + k * d >= 0`, and `k - a // d >= 0` as `k * d + d - 1 - a >= 0`."""
    moving, rest = condition.partition(free)
    for sign in (1, -1):
        call = (moving * sign).atom
        if isinstance(call, Call) and call.kind == "floordiv" and not call.rhs.terms:
            if sign > 0:
                return call.lhs + rest * call.rhs
            return (rest + 1) * call.rhs - 1 - call.lhs
    return condition
