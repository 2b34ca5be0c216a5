"""Operators that make tensors from sizes and numbers."""

from __future__ import annotations

import math
from typing import Any

from xtir.dialects.index import ZERO, Expr, const, maximum
from xtir.dialects.relax.operator import operator
from xtir.dialects.relax.stages import Dim, Dims, F, Number, Tensor, cast, compute, has_rank, require, where
from xtir.dialects.support.dtypes import FLOAT32, FLOAT64, INT64, DType


@operator()
def full(shape: Dims, fill_value: Tensor, dtype: DType | None = None) -> Tensor:
    has_rank(fill_value, 0)
    return compute("full", shape, dtype or fill_value.dtype, lambda *_: fill_value[()])


@operator()
def full_like(x: Tensor, fill_value: Tensor, dtype: DType | None = None) -> Tensor:
    return full(x.shape, fill_value, dtype or x.dtype)


def _filled(name: str, number: int) -> None:
    def of_shape(shape: Dims, dtype: DType) -> Tensor:
        return compute(name, shape, dtype, lambda *_: number)

    def like(x: Tensor, dtype: DType | None = None) -> Tensor:
        return of_shape(x.shape, dtype or x.dtype)

    operator(name)(of_shape)
    operator(f"{name}_like")(like)


_filled("zeros", 0)
_filled("ones", 1)


@operator()
def arange(start: Number, end: Number | None = None, step: Number = 1, dtype: DType | None = None) -> Tensor:
    """Integer bounds may be symbolic."""
    first, last = (0, start) if end is None else (start, end)
    require(not isinstance(step, Expr) and step != 0, "step must be a constant other than zero")
    bounds: list[Any] = [first, last, step]
    if any(isinstance(bound, float) for bound in bounds):
        require(not any(isinstance(b, Expr) for b in bounds), "symbolic bounds cannot be mixed with floats")
        require(math.isfinite(length := (bounds[1] - first) / step), "the bounds must be finite")
        count = max(math.ceil(length), 0)
        return compute("arange", [count], dtype or FLOAT32, lambda i: cast(i, FLOAT64) * step + first)
    distance = (const(bounds[1]) - bounds[0]) * (1 if bounds[2] > 0 else -1)
    size = maximum(distance.ceildiv(abs(bounds[2])), ZERO)
    return compute("arange", [size], dtype or INT64, lambda i: i * step + first)


@operator()
def eye(n: Dim, m: Dim | None = None, k: int = 0, dtype: DType | None = None) -> Tensor:
    return compute("eye", [n, n if m is None else m], dtype or FLOAT32, lambda i, j: F.EQ(i + k, j))


@operator()
def shape_to_tensor(expr: Dims) -> Tensor:
    """The sizes as a vector of int64."""

    def element(i: Expr) -> Any:
        found: Any = expr[-1] if expr else 0
        for n in reversed(range(len(expr) - 1)):
            found = where([n - i], expr[n], found)
        return found

    return compute("sizes", [len(expr)], INT64, element)
