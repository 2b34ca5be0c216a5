"""Converts the operators that combine or order the elements along some axes."""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from functools import partial

from xtir.dialects.index import ZERO
from xtir.dialects.index.expr import product
from xtir.dialects.relax.stages import replaced
from xtir.importers.common.precision import at_least_float32
from xtir.importers.common.shapes import shape
from xtir.importers.torch.call import Call, Size, Value, converts
from xtir.importers.torch.tensors import (
    axis_of,
    cast,
    per_axis,
    with_axis,
)
from xtir.script.ir_builder import relax as R

_Dims = int | Sequence[int] | None


def _axes(x: Value, dims: _Dims) -> list[int]:
    """None and an empty list both stand for all axes."""
    if dims is None or not x.ty.ndim or not per_axis(dims, 1):
        return list(range(x.ty.ndim))
    return [axis_of(x, dim) for dim in per_axis(dims, 1)]


def _reduce(
    function: Callable[..., Value],
    call: Call,
    x: Value,
    dims: _Dims = None,
    keepdim: bool = False,
    *_: object,
) -> Value:
    if call.dtype == "bool":
        function = {R.sum: R.max, R.prod: R.min}.get(function, function)
    return function(cast(x, call.dtype), _axes(x, dims), keepdim)


def _reduce_all(function: Callable[..., Value], call: Call, x: Value, *_: object) -> Value:
    return _reduce(function, call, x)


converts("sum.dim_IntList")(partial(_reduce, R.sum))
converts("prod.dim_int")(partial(_reduce, R.prod))
converts("mean.dim")(partial(_reduce, R.mean))
converts("amax")(partial(_reduce, R.max))
converts("amin")(partial(_reduce, R.min))
for _name in ("sum", "prod", "mean", "max", "min"):
    converts(_name)(partial(_reduce_all, getattr(R, _name)))


@converts("any", "any.dim", "any.dims")
def _any(call: Call, x: Value, dims: _Dims = None, keepdim: bool = False) -> Value:
    truths = cast(x, "bool")
    if isinstance(dims, Sequence) and not dims:
        return truths
    return R.max(truths, _axes(x, dims), keepdim)


@converts("var.correction")
def _variance(call: Call, x: Value, dims: _Dims, correction: float | None, keepdim: bool) -> Value:
    axes = _axes(x, dims)
    variance = R.variance(at_least_float32(x), axes, keepdim)
    if correction == 0:
        return variance
    count = cast(product(shape(x)[axis] for axis in axes), "float64")
    freedom = R.maximum(count - cast(1 if correction is None else correction, "float64"), 0)
    return variance * cast(count / freedom, variance.ty.dtype)


@converts("var_mean.correction")
def _variance_and_mean(
    call: Call, x: Value, dims: _Dims, correction: float | None, keepdim: bool
) -> list[Value]:
    return [_variance(call, x, dims, correction, keepdim), R.mean(x, _axes(x, dims), keepdim)]


def _position(function: Callable[..., Value], call: Call, x: Value, dim: int | None, keepdim: bool) -> Value:
    return function(x, dim, keepdim) if x.ty.ndim else cast(0, "int64")


converts("argmax")(partial(_position, R.argmax))
converts("argmin")(partial(_position, R.argmin))


@converts("max.dim")
def _largest(call: Call, x: Value, dim: int, keepdim: bool) -> list[Value]:
    return [R.max(x, _axes(x, dim), keepdim), _position(R.argmax, call, x, dim, keepdim)]


@converts("min.dim")
def _smallest(call: Call, x: Value, dim: int, keepdim: bool) -> list[Value]:
    return [R.min(x, _axes(x, dim), keepdim), _position(R.argmin, call, x, dim, keepdim)]


def _scan(function: Callable[..., Value], call: Call, x: Value, dim: int, *_: object) -> Value:
    x = cast(x, call.dtype)
    return function(x, dim) if x.ty.ndim else x


converts("cumsum")(partial(_scan, R.cumsum))
converts("cumprod")(partial(_scan, R.cumprod))
converts("logcumsumexp", "_logcumsumexp")(partial(_scan, R.logcumsumexp))


@converts("topk")
def _top(call: Call, x: Value, count: Size, dim: int, largest: bool, *_: object) -> list[Value]:
    if not x.ty.ndim:
        return [x, cast(0, "int64")]
    if count == 0:
        return [R.zeros(replaced(shape(x), axis_of(x, dim), ZERO), "int64")] * 2
    return list(R.topk(x, count, dim, largest=largest, dtype="int64"))


@converts("sort")
def _sort(call: Call, x: Value, dim: int, descending: bool) -> list[Value]:
    return _top(call, x, shape(with_axis(x))[dim], dim, descending)


@converts("sort.stable")
def _stable_sort(call: Call, x: Value, stable: bool | None, dim: int, descending: bool) -> list[Value]:
    return _sort(call, x, dim, descending)


def _norm(x: Value, order: float, axes: Sequence[int], keepdim: bool = False) -> Value:
    magnitudes = R.abs(at_least_float32(x))
    if order == 0:
        return R.sum(cast(R.not_equal(x, 0), magnitudes.ty.dtype), axes, keepdim)
    if order == math.inf:
        return R.maximum(R.max(magnitudes, axes, keepdim), 0)
    if order == -math.inf:
        return R.min(magnitudes, axes, keepdim)
    if order == 1:
        return R.sum(magnitudes, axes, keepdim)
    total = R.sum(R.power(magnitudes, float(order)), axes, keepdim)
    return R.sqrt(total) if order == 2 else R.power(total, 1 / order)


@converts("linalg_vector_norm")
def _vector_norm(call: Call, x: Value, order: float, dims: _Dims, keepdim: bool, *_: object) -> Value:
    return _norm(cast(x, call.dtype), order, _axes(x, dims), keepdim)


@converts("_cdist_forward")
def _distances(call: Call, a: Value, b: Value, order: float, *_: object) -> Value:
    return _norm(R.expand_dims(a, -2) - R.expand_dims(b, -3), order, [-1])


@converts("_pdist_forward")
def _pairwise_distances(call: Call, x: Value, order: float) -> Value:
    """Counted from the end, the pairs above the diagonal form a triangle, whose rows a root finds."""
    rows = shape(x)[0]
    pairs = rows * (rows - 1) // 2
    from_end = cast(pairs - 1, "int64") - R.arange(pairs)
    row = cast((R.sqrt(cast(from_end * 8 + 1, "float64")) - 1) / 2, "int64")
    column = from_end - row * (row + 1) // 2
    last = cast(rows - 1, "int64")
    return _norm(R.take(x, last - 1 - row, 0) - R.take(x, last - column, 0), order, [-1])
