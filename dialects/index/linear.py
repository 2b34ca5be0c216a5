"""Refutes systems of linear constraints over the integers, by Fourier-Motzkin elimination.

Every derived row is tightened by the gcd of its coefficients, which decides the systems that loop
splitting and fusion produce. The method is sound but incomplete: it may fail to refute.
"""

from __future__ import annotations

import math
from collections.abc import Iterable
from functools import lru_cache

Row = tuple[dict[int, int], int]
"""Coefficients by column, and a constant term."""

_FrozenRows = tuple[tuple[tuple[tuple[int, int], ...], int], ...]

_MOST_ROWS = 300


class _Contradiction(Exception):
    pass


def refuted(inequalities: list[Row], equalities: list[Row]) -> bool:
    """True only if no integer point has all `inequalities` >= 0 and all `equalities` == 0."""
    return _refuted(_frozen(inequalities), _frozen(equalities))


def _frozen(rows: list[Row]) -> _FrozenRows:
    return tuple([(tuple(terms.items()), offset) for terms, offset in rows])


def _thawed(rows: _FrozenRows) -> list[Row]:
    return [(dict(terms), offset) for terms, offset in rows]


@lru_cache(maxsize=512)
def _refuted(given: _FrozenRows, zeros: _FrozenRows) -> bool:
    """Rows name no variable, so each copy of a loop nest asks the same questions."""
    rows = _thawed(given)
    equalities = _thawed(zeros)
    try:
        while True:
            rows, equalities = _tighten(_eliminate_equalities(rows, equalities))
            if equalities:
                continue
            if not rows or len(rows) > _MOST_ROWS:
                return False
            rows = _eliminate_column(rows)
    except _Contradiction:
        return True


def _combine(a: Row, a_times: int, b: Row, b_times: int) -> Row:
    terms = {column: c * a_times for column, c in a[0].items()}
    for column, c in b[0].items():
        if total := terms.get(column, 0) + c * b_times:
            terms[column] = total
        else:
            terms.pop(column, None)
    return terms, a[1] * a_times + b[1] * b_times


def _divided(terms: dict[int, int], offset: int, divisor: int) -> Row:
    return {column: c // divisor for column, c in terms.items()}, offset // divisor


def _shift(rows: Iterable[Row], column: int, change: Row) -> list[Row]:
    """Replace the variable of `column` by itself plus `change`."""
    return [_combine(row, 1, change, row[0][column]) if column in row[0] else row for row in rows]


def _eliminate_equalities(rows: list[Row], equalities: list[Row]) -> list[Row]:
    while equalities:
        terms, offset = equalities.pop()
        if not terms:
            if offset:
                raise _Contradiction
            continue
        common = math.gcd(*terms.values())
        if offset % common:
            raise _Contradiction
        terms, offset = _divided(terms, offset, common)
        column, pivot = min(terms.items(), key=lambda item: abs(item[1]))
        if abs(pivot) == 1:
            change = ({k: -c * pivot for k, c in terms.items()}, -offset * pivot)
        else:  # a step of Euclid's algorithm, as a change of variables that keeps the integer points
            change = ({k: -(c // pivot) for k, c in terms.items() if k != column}, 0)
            equalities.append((terms, offset))
        rows = _shift(rows, column, change)
        equalities = _shift(equalities, column, change)
    return rows


def _tighten(rows: list[Row]) -> tuple[list[Row], list[Row]]:
    """Normalize the rows and drop the weaker of parallel ones; opposite rows may give equalities."""
    tightest: dict[tuple[tuple[int, int], ...], Row] = {}
    for terms, offset in rows:
        if not terms:
            if offset < 0:
                raise _Contradiction
            continue
        if (common := math.gcd(*terms.values())) > 1:
            terms, offset = _divided(terms, offset, common)
        key = tuple(sorted(terms.items()))
        if key not in tightest or offset < tightest[key][1]:
            tightest[key] = terms, offset
    equalities: list[Row] = []
    for key, row in tightest.items():
        if key[0][1] > 0 and (opposite := tightest.get(tuple([(k, -c) for k, c in key]))):
            if row[1] + opposite[1] < 0:
                raise _Contradiction
            if row[1] + opposite[1] == 0:
                equalities.append(row)
    return list(tightest.values()), equalities


def _eliminate_column(rows: list[Row]) -> list[Row]:
    positive: dict[int, list[int]] = {}
    negative: dict[int, list[int]] = {}
    for terms, _ in rows:
        for column, c in terms.items():
            if column not in positive:
                positive[column] = []
                negative[column] = []
            if c > 0:
                positive[column].append(c)
            else:
                negative[column].append(-c)
    one_sided = {column for column in positive if not positive[column] or not negative[column]}
    if one_sided:
        return [row for row in rows if one_sided.isdisjoint(row[0])]

    def cost(column: int) -> tuple[int, int]:
        """With unit coefficients on one side, no precision is lost. Then fewer new rows are better."""
        lower = positive[column]
        upper = negative[column]
        return min(max(lower), max(upper)), len(lower) * len(upper) - len(lower) - len(upper)

    column = min(positive, key=cost)
    lower = [row for row in rows if row[0].get(column, 0) > 0]
    upper = [row for row in rows if row[0].get(column, 0) < 0]
    combined = [_combine(a, -b[0][column], b, a[0][column]) for a in lower for b in upper]
    return [row for row in rows if column not in row[0]] + combined
