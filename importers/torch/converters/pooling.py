"""Converts the pools and their gradients. The axis of the batch may be left out."""

from __future__ import annotations

from functools import partial
from typing import Any

from xtir.dialects.index.expr import product
from xtir.importers.common.precision import at_least_float32
from xtir.importers.common.shapes import shape
from xtir.importers.torch.call import Call, Size, Value, converts
from xtir.importers.torch.tensors import (
    along,
    cast,
    is_float,
    per_axis,
    reshape,
    wide,
)
from xtir.script.ir_builder import relax as R


def _batched(x: Value, rank: int) -> Value:
    return x if x.ty.ndim == rank + 2 else reshape(x, [1, *shape(x)])


def _batched_like(result: Value, x: Value) -> Value:
    return reshape(result, shape(result)[-x.ty.ndim :])


def _max_pool(
    rank: int, call: Call, x: Value, kernel: Any, strides: Any, padding: Any, dilation: Any, ceil_mode: bool
) -> list[Value]:
    data = _batched(x, rank)
    window = [per_axis(kernel, rank), strides or kernel, padding, dilation, ceil_mode]
    pool = getattr(R.nn, f"max_pool{rank}d")
    pooled = pool(data, *window)
    results = [pooled]
    if call.uses(1):
        places = R.nn.max_pool_indices(data, pooled, *window)
        plane = shape(x)[-rank:]
        places = places % cast(product(plane), "int64")
        if is_float(x.ty.dtype):  # of several NaNs, PyTorch takes the last
            of_nans = R.where(R.isnan(data), reshape(R.arange(product(plane)), plane), -1)
            places = R.where(R.isnan(pooled), pool(of_nans, *window), places)
        results.append(places)
    return [_batched_like(result, x) for result in results]


def _max_pool_backward(rank: int, call: Call, gradient: Value, x: Value, *rest: Any) -> Value:
    def in_planes(tensor: Value) -> Value:
        return reshape(tensor, [product(shape(tensor)[:-rank]), product(shape(tensor)[-rank:])])

    places = in_planes(rest[-1])
    sums = R.scatter_elements(R.zeros_like(in_planes(x)), places, in_planes(gradient), 1, "add")
    return reshape(sums, shape(x))


def _average_pool(
    rank: int,
    call: Call,
    x: Value,
    kernel: Any,
    strides: Any,
    padding: Any,
    ceil_mode: bool,
    counts_padding: bool,
    divisor: int | None = None,
) -> Value:
    data = _batched(x, rank)
    window = [kernel, strides or kernel, padding, 1, ceil_mode]
    if divisor is None:
        return _batched_like(getattr(R.nn, f"avg_pool{rank}d")(data, *window, counts_padding), x)
    return _batched_like(getattr(R.nn, f"sum_pool{rank}d")(at_least_float32(data), *window) / divisor, x)


def _average_pool_backward(
    rank: int,
    call: Call,
    gradient: Value,
    x: Value,
    kernel: Any,
    strides: Any,
    padding: Any,
    ceil_mode: bool,
    counts_padding: bool,
    divisor: int | None,
) -> Value:
    """Each window's share is spread over it by a transposed convolution with ones."""
    kernel, strides, padding = (per_axis(own, rank) for own in (kernel, strides or kernel, padding))
    counts, extents = shape(gradient)[-rank:], shape(x)[-rank:]
    divisors = cast(divisor or 1, "int64")
    after: list[Size] = []
    for axis, (count, size, before) in enumerate(zip(counts, extents, padding)):
        after.append((count - 1) * strides[axis] + kernel[axis] - size - before)
        if divisor is None:
            margin = before if counts_padding else 0
            starts = R.arange(count) * strides[axis] - before
            ends = R.minimum(starts + kernel[axis], cast(size + margin, "int64"))
            divisors = divisors * along(ends - R.maximum(starts, -margin), axis, rank)
    dtype = wide(call.dtype)
    shares = reshape(cast(gradient, dtype) / cast(divisors, dtype), [product(shape(x)[:-rank]), 1, *counts])
    spread = getattr(R.nn, f"conv{rank}d_transpose")
    return reshape(spread(shares, R.ones([1, 1, *kernel], dtype), strides, [*padding, *after]), shape(x))


def _adaptive_pool(rank: int, call: Call, x: Value, counts: Any) -> Value:
    if 0 in counts:
        return R.zeros([*shape(x)[:-rank], *counts], call.dtype)
    return _batched_like(getattr(R.nn, f"adaptive_avg_pool{rank}d")(_batched(x, rank), counts), x)


def _adaptive_pool_backward(rank: int, call: Call, gradient: Value, x: Value) -> Value:
    """Along each axis in turn, a place sums the shares of the windows that it lies in."""
    result = at_least_float32(gradient)
    for axis in range(x.ty.ndim - rank, x.ty.ndim):
        count, size = shape(gradient)[axis], shape(x)[axis]
        windows = along(R.arange(count), axis, x.ty.ndim + 1)
        places = along(R.arange(size), axis + 1, x.ty.ndim + 1)
        starts = windows * cast(size, "int64") // cast(count, "int64")
        ends = ((windows + 1) * cast(size, "int64") + cast(count - 1, "int64")) // cast(count, "int64")
        shares = R.expand_dims(result, axis + 1) / cast(ends - starts, result.ty.dtype)
        result = R.sum(R.where(R.logical_and(starts <= places, places < ends), shares, 0), axis)
    return result


converts("avg_pool1d")(partial(_average_pool, 1))
converts("adaptive_avg_pool1d")(partial(_adaptive_pool, 1))
for _rank in (2, 3):
    converts(f"max_pool{_rank}d_with_indices")(partial(_max_pool, _rank))
    converts(f"max_pool{_rank}d_with_indices_backward")(partial(_max_pool_backward, _rank))
    converts(f"avg_pool{_rank}d")(partial(_average_pool, _rank))
    converts(f"avg_pool{_rank}d_backward")(partial(_average_pool_backward, _rank))
    converts(f"_adaptive_avg_pool{_rank}d")(partial(_adaptive_pool, _rank))
    converts(f"_adaptive_avg_pool{_rank}d_backward")(partial(_adaptive_pool_backward, _rank))
