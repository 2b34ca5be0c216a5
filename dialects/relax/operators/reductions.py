"""Operators that combine the elements along some axes."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import NamedTuple

from xtir.dialects.index import ONE, ZERO, Expr
from xtir.dialects.index.expr import product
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
    cast,
    compute,
    converted,
    expect,
    holding,
    reduction,
)
from xtir.dialects.support.dtypes import INT64, DType

_Body = Callable[[Sequence[Expr]], Term]
"""Gives what is combined, from indices of the tensor that is reduced."""


class Moments(NamedTuple):
    mean: Tensor
    variance: Tensor


class Along:
    """The axes of `x` to combine, and the stages that do it."""

    def __init__(self, x: Tensor, axes: Ints | None, keepdims: bool = False) -> None:
        self.x = x
        self.axes = sorted(axes_of(x, axes))
        self.keepdims = keepdims
        self.dtype = accumulator(x.dtype)
        self.extents = [x.shape[axis] for axis in self.axes]
        self.count = product(self.extents)

    def _for_result(self, per_axis: Sequence[Expr], if_kept: Expr) -> list[Expr]:
        """`per_axis` without the combined axes, or with `if_kept` in their place under `keepdims`."""
        result: list[Expr] = []
        for axis, item in enumerate(per_axis):
            if axis not in self.axes:
                result.append(item)
            elif self.keepdims:
                result.append(if_kept)
        return result

    def outer(self, indices: Sequence[Expr]) -> list[Expr]:
        """The indices of the result that the element of `x` at `indices` goes into."""
        return self._for_result(indices, ZERO)

    def _source(self, outer: Dims, steps: Dims) -> list[Expr]:
        """The indices in `x` for those of a result and of a step."""
        indices = list(outer)
        for axis, step in zip(self.axes, steps):
            if self.keepdims:
                indices[axis] = step
            else:
                indices.insert(axis, step)
        return indices

    def element(self, indices: Sequence[Expr]) -> Term:
        """An element of `x`, in the dtype in which they are combined."""
        return cast(self.x[indices], self.dtype)

    def reduce(self, name: str, combiner: str, body: _Body, dtype: DType | None = None) -> Tensor:
        def step(outer: Dims, steps: Dims) -> Term:
            return body(self._source(outer, steps))

        shape = self._for_result(self.x.shape, ONE)
        return reduction(name, combiner, shape, self.extents, dtype or self.dtype, step)

    def average(self, name: str, body: _Body) -> Tensor:
        def total(name: str, dtype: DType, summand: Callable[[Term, Dims], Term]) -> Tensor:
            # The count is the same for each result, so the summand needs no indices.
            return self.reduce(name, "sum", lambda i: summand(body(i), ()), dtype)

        return average(name, self.dtype, total, lambda _: self.count)

    def moments(self) -> Moments:
        """The mean and the variance, in two passes: one would lose a small spread around a large mean."""
        mean = self.average("mean", self.element)

        def squared_distance(i: Sequence[Expr]) -> Term:
            distance = self.element(i) - mean[self.outer(i)]
            return distance * distance

        return Moments(mean, self.average("variance", squared_distance))


def _declare_reduction(combiner: str, kind: str) -> None:
    """The operator has the name of its combiner. `kind` is what its operand must hold."""

    def definition(x: Tensor, axis: Ints | None = None, keepdims: bool = False) -> Tensor:
        along = Along(x, axis, keepdims)
        dtype = holding(kind, x)
        return converted(along.reduce(combiner, combiner, along.element), dtype)

    operator(combiner)(definition)


_declare_reduction("sum", "numbers")
_declare_reduction("prod", "numbers")
_declare_reduction("min", "anything")
_declare_reduction("max", "anything")


@operator()
def mean(x: Tensor, axis: Ints | None = None, keepdims: bool = False) -> Tensor:
    along = Along(x, axis, keepdims)
    dtype = holding("numbers", x)
    return converted(along.average("mean", along.element), dtype)


@operator()
def variance(x: Tensor, axis: Ints | None = None, keepdims: bool = False) -> Tensor:
    moments = Along(x, axis, keepdims).moments()
    dtype = holding("floats", x)
    return converted(moments.variance, dtype)


@operator()
def std(x: Tensor, axis: Ints | None = None, keepdims: bool = False) -> Tensor:
    moments = Along(x, axis, keepdims).moments()
    dtype = holding("floats", x)
    return compute("std", moments.variance.shape, dtype, lambda *i: F.sqrt(moments.variance[i]))


def _position_of_extreme(combiner: str, x: Tensor, axis: int, keepdims: bool) -> Tensor:
    """Finds the "min" or "max" along `axis`, and then the least position that has it."""
    along = Along(x, (axis,), keepdims)
    expect(along.count - 1, f"{x} is empty on axis {axis}")
    extreme = along.reduce(combiner, combiner, along.element)

    def candidate(i: Sequence[Expr]) -> Term:
        value = along.element(i)
        is_extreme = F.EQ(value, extreme[along.outer(i)])
        is_nan = F.NE(value, value)
        return F.Select(is_extreme | is_nan, i[axis], along.count)

    return along.reduce(f"arg{combiner}", "min", candidate, INT64)


def _declare_position_of(combiner: str) -> None:
    def definition(x: Tensor, axis: int | None = None, keepdims: bool = False) -> Tensor:
        """The first such position; as in NumPy, a NaN wins."""
        if axis is not None:
            return _position_of_extreme(combiner, x, axis, keepdims)
        position = _position_of_extreme(combiner, flatten(x), 0, keepdims=False)
        if keepdims:
            return reshaped(position, [ONE] * x.ndim)
        return position

    operator(f"arg{combiner}")(definition)


_declare_position_of("max")
_declare_position_of("min")
