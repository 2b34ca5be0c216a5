"""Operators that combine the elements along some axes."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any

from xtir.dialects.index import ONE, ZERO, Expr
from xtir.dialects.index.expr import product
from xtir.dialects.relax import sizes
from xtir.dialects.relax.operator import operator
from xtir.dialects.relax.operators.layout import flatten, reshaped
from xtir.dialects.relax.stages import (
    Dims,
    F,
    Ints,
    Tensor,
    Term,
    accumulator,
    average,
    axes_of,
    axis_of,
    cast,
    compute,
    converted,
    expect,
    holding,
    reduction,
    replaced,
    where,
)
from xtir.dialects.support.dtypes import FLOAT32, INT64, DType

_SCAN_BLOCK = 2048


class Along:
    """The axes of `x` to combine, and the stages that do it."""

    def __init__(self, x: Tensor, axes: Ints | None, keepdims: bool = False) -> None:
        self.x, self.axes, self.keepdims = x, sorted(axes_of(x, axes)), keepdims
        self.dtype = accumulator(x.dtype)
        self.count = product(x.shape[n] for n in self.axes)

    def outer(self, indices: Sequence[Any], unit: Any = ZERO) -> list[Any]:
        """The place among the results that belongs to a place in `x`."""
        return [
            unit if n in self.axes else v
            for n, v in enumerate(indices)
            if self.keepdims or n not in self.axes
        ]

    def element(self, indices: Sequence[Any]) -> Term:
        return cast(self.x[indices], self.dtype)

    def reduce(
        self, name: str, combiner: str, body: Callable[[list[Expr]], Any], dtype: DType | None = None
    ) -> Tensor:
        def step(i: Dims, r: Dims) -> Any:
            kept = iter(v for n, v in enumerate(i) if not self.keepdims or n not in self.axes)
            return body([r[self.axes.index(n)] if n in self.axes else next(kept) for n in range(self.x.ndim)])

        steps = [self.x.shape[n] for n in self.axes]
        return reduction(name, combiner, self.outer(self.x.shape, ONE), steps, dtype or self.dtype, step)

    def average(self, name: str, body: Callable[[list[Expr]], Any]) -> Tensor:
        def total(name: str, dtype: DType, summand: Callable[[Term, Dims], Term]) -> Tensor:
            return self.reduce(name, "sum", lambda i: summand(body(i), ()), dtype)

        return average(name, self.dtype, total, lambda _: self.count)

    def moments(self) -> tuple[Tensor, Tensor]:
        """The mean and the variance, in two passes: one would lose a small spread around a large mean."""
        mean = self.average("mean", self.element)

        def square(i: list[Expr]) -> Term:
            distance = self.element(i) - mean[self.outer(i)]
            return distance * distance

        return mean, self.average("variance", square)


def _combining(name: str, kind: str) -> None:
    def definition(x: Tensor, axis: Ints | None = None, keepdims: bool = False) -> Tensor:
        along = Along(x, axis, keepdims)
        return converted(along.reduce(name, name, along.element), holding(kind, x))

    operator(name)(definition)


for _name, _kind in {"sum": "numbers", "prod": "numbers", "min": "anything", "max": "anything"}.items():
    _combining(_name, _kind)


@operator()
def mean(x: Tensor, axis: Ints | None = None, keepdims: bool = False) -> Tensor:
    along = Along(x, axis, keepdims)
    return converted(along.average("mean", along.element), holding("numbers", x))


@operator()
def variance(x: Tensor, axis: Ints | None = None, keepdims: bool = False) -> Tensor:
    return converted(Along(x, axis, keepdims).moments()[1], holding("floats", x))


@operator()
def std(x: Tensor, axis: Ints | None = None, keepdims: bool = False) -> Tensor:
    spread = Along(x, axis, keepdims).moments()[1]
    return compute("std", spread.shape, holding("floats", x), lambda *i: F.sqrt(spread[i]))


def _position_of(extreme: str) -> None:
    def definition(x: Tensor, axis: int | None = None, keepdims: bool = False) -> Tensor:
        """The first such position; as in NumPy, a NaN wins."""
        if axis is None:
            found = definition(flatten(x), 0)
            return reshaped(found, [ONE] * x.ndim) if keepdims else found
        along = Along(x, (axis,), keepdims)
        expect(along.count - 1, f"{x} is empty on axis {axis}")
        best = along.reduce(extreme, extreme, along.element)

        def candidate(i: list[Expr]) -> Term:
            value = along.element(i)
            return F.Select(F.EQ(value, best[along.outer(i)]) | F.NE(value, value), i[axis], along.count)

        return along.reduce(f"arg{extreme}", "min", candidate, INT64)

    operator(f"arg{extreme}")(definition)


def _scan(
    name: str, shape: Dims, dtype: DType, axis: int, combine: Callable[..., Term],
    term: Callable[[Dims], Term], period: int | None = None,
) -> Tensor:  # fmt: skip
    """Combines the terms so far along an axis, and starts anew after each `period` of them."""

    def element(*i: Expr) -> Term:
        position = i[axis] if period is None else i[axis] % period
        before = scan[replaced(i, axis, i[axis] - 1)]
        return where([position - 1], combine(before, term(i)), term(i))

    scan = Tensor(shape, dtype, name, element, scan=axis)
    return scan


def _sums_by_blocks(shape: Dims, axis: int, term: Callable[[Dims], Term], dtype: DType) -> Tensor:
    """A running float32 sum would stop growing once it dwarfs its terms."""
    within = _scan("cumsum_within", shape, FLOAT32, axis, F.Add, term, _SCAN_BLOCK)

    def block_before(i: Dims) -> Term:
        end = within[replaced(i, axis, i[axis] * _SCAN_BLOCK - 1)]
        return where([i[axis] - 1], end, cast(-0.0, FLOAT32))

    blocks = tuple(replaced(shape, axis, sizes.simplified(shape[axis].ceildiv(_SCAN_BLOCK))))
    earlier = _scan("cumsum_earlier", blocks, FLOAT32, axis, F.Add, block_before)
    return compute(
        "cumsum", shape, dtype, lambda *i: earlier[replaced(i, axis, i[axis] // _SCAN_BLOCK)] + within[i]
    )


def _cumulative(name: str, combine: Callable[..., Term], identity: int) -> None:
    def definition(
        data: Tensor, axis: int | None = None, dtype: DType | None = None, exclusive: bool = False
    ) -> Tensor:
        x = flatten(data) if axis is None else data
        result = dtype or holding("numbers", data)
        along = axis_of(x, axis or 0)
        wide = accumulator(result)

        def term(i: Dims) -> Term:
            if not exclusive:
                return cast(x[i], wide)
            before = i[along] - 1
            return where([before], cast(x[replaced(i, along, before)], wide), cast(identity, wide))

        is_short = sizes.holds(_SCAN_BLOCK - x.shape[along])
        if name == "cumsum" and wide is FLOAT32 and not is_short:
            return _sums_by_blocks(x.shape, along, term, result)
        return converted(_scan(name, x.shape, wide, along, combine, term), result)

    operator(name)(definition)


_position_of("max")
_position_of("min")
_cumulative("cumsum", F.Add, 0)
_cumulative("cumprod", F.Mul, 1)
