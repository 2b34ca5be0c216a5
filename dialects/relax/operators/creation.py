"""Operators that make tensors from sizes and numbers."""

from __future__ import annotations

import math

from xtir.dialects.index import ZERO, Expr, const, maximum
from xtir.dialects.relax.operator import operator
from xtir.dialects.relax.stages import (
    Dim,
    Dims,
    F,
    Number,
    Tensor,
    Value,
    cast,
    compute,
    has_rank,
    require,
    where,
)
from xtir.dialects.support.dtypes import FLOAT32, FLOAT64, INT64, DType
from xtir.dialects.support.errors import XtirError


@operator()
def full(shape: Dims, fill_value: Tensor, dtype: DType | None = None) -> Tensor:
    has_rank(fill_value, 0)
    return compute("full", shape, dtype or fill_value.dtype, lambda *_: fill_value[()])


@operator()
def full_like(x: Tensor, fill_value: Tensor, dtype: DType | None = None) -> Tensor:
    return full(x.shape, fill_value, dtype or x.dtype)


def _declare_filled(name: str, number: int) -> None:
    """Declare `name` and `name_like`, whose elements are all `number`."""

    def of_shape(shape: Dims, dtype: DType) -> Tensor:
        return compute(name, shape, dtype, lambda *_: number)

    def like(x: Tensor, dtype: DType | None = None) -> Tensor:
        return of_shape(x.shape, dtype or x.dtype)

    operator(name)(of_shape)
    operator(f"{name}_like")(like)


_declare_filled("zeros", 0)
_declare_filled("ones", 1)


def _range_of_floats(start: Number, end: Number, step: float, dtype: DType) -> Tensor:
    if isinstance(start, Expr) or isinstance(end, Expr):
        raise XtirError("symbolic bounds cannot be mixed with floats")
    steps = (end - start) / step
    require(math.isfinite(steps), "the bounds must be finite")
    length = max(math.ceil(steps), 0)
    return compute("arange", [length], dtype, lambda i: cast(i, FLOAT64) * step + start)


def _range_of_integers(start: Expr, end: Expr, step: int, dtype: DType) -> Tensor:
    distance = end - start if step > 0 else start - end
    length = maximum(distance.ceildiv(abs(step)), ZERO)
    return compute("arange", [length], dtype, lambda i: i * step + start)


@operator()
def arange(start: Number, end: Number | None = None, step: Number = 1, dtype: DType | None = None) -> Tensor:
    """Integer bounds may be symbolic."""
    if end is None:
        end = start
        start = 0
    if isinstance(step, Expr) or step == 0:
        raise XtirError("step must be a constant other than zero")
    if isinstance(start, float) or isinstance(end, float) or isinstance(step, float):
        return _range_of_floats(start, end, step, dtype or FLOAT32)
    return _range_of_integers(const(start), const(end), step, dtype or INT64)


@operator()
def eye(n: Dim, m: Dim | None = None, k: int = 0, dtype: DType | None = None) -> Tensor:
    columns = n if m is None else m
    return compute("eye", [n, columns], dtype or FLOAT32, lambda i, j: F.EQ(i + k, j))


@operator()
def shape_to_tensor(expr: Dims) -> Tensor:
    """The sizes as a vector of int64."""

    def element(i: Expr) -> Value:
        if not expr:
            return 0
        chosen: Value = expr[-1]
        for axis in reversed(range(len(expr) - 1)):
            chosen = where([axis - i], expr[axis], chosen)
        return chosen

    return compute("sizes", [len(expr)], INT64, element)
