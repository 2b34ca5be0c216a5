"""Converts the operators whose indices are data."""

from __future__ import annotations

import math
from collections.abc import Sequence
from functools import reduce

import torch

from xtir.dialects.index.expr import product
from xtir.dialects.support import dtypes
from xtir.importers.common.late_sizes import bound
from xtir.importers.common.precision import at_least_float32
from xtir.importers.common.shapes import shape
from xtir.importers.torch.call import Call, Operand, Size, Value, converts, dtype_name, unsupported
from xtir.importers.torch.converters.layout import sliced
from xtir.importers.torch.tensors import (
    along,
    broadcast,
    cast,
    filled,
    inverse,
    is_float,
    permute,
    require,
    reshape,
    with_axis,
)
from xtir.script.ir_builder import relax as R

_Indices = Sequence[Value | None]
_COMBINERS = {"sum": "add", "add": "add", "prod": "mul", "multiply": "mul", "amax": "max", "amin": "min"}


def _forward_only(indices: Value, size: Size) -> Value:
    """In Relax a negative index counts back. This moves it before the axis, so that it is an error."""
    indices = cast(indices, "int64")
    return R.where(indices < 0, indices - cast(size, "int64"), indices)


@converts("embedding")
def _embedding(call: Call, weight: Value, indices: Value, *_: object) -> Value:
    return R.take(weight, _forward_only(indices, shape(weight)[0]), 0)


@converts("index_select")
def _index_select(call: Call, x: Value, dim: int, indices: Value) -> Value:
    data = with_axis(x)
    taken = R.take(data, _forward_only(with_axis(indices), shape(data)[dim]), dim)
    return taken if x.ty.ndim else reshape(taken, [])


@converts("gather")
def _gather(call: Call, x: Value, dim: int, indices: Value, *_: object) -> Value:
    if 0 in shape(indices):
        return R.zeros_like(indices, x.ty.dtype)
    data = with_axis(x)
    places = _forward_only(with_axis(indices), shape(data)[dim])
    return reshape(R.gather_elements(data, places, dim), shape(indices))


def _scatter(x: Value, dim: int, indices: Value, source: Operand, combiner: str) -> Value:
    """Of a tensor `source`, only the corner that `indices` covers is read."""
    if 0 in shape(indices):
        return x
    data = with_axis(x)
    places = _forward_only(with_axis(indices), shape(data)[dim])
    updates = cast(source, x.ty.dtype)
    for axis, size in enumerate(shape(places)[: updates.ty.ndim]):
        updates = sliced(updates, axis, 0, size)
    updates = broadcast(updates, shape(places))
    return reshape(R.scatter_elements(data, places, updates, dim, combiner), shape(x))


@converts("scatter.src", "scatter.value", "scatter.reduce", "scatter.value_reduce")
def _scatter_values(
    call: Call, x: Value, dim: int, indices: Value, source: Operand, reduction: str | None = None
) -> Value:
    return _scatter(x, dim, indices, source, "update" if reduction is None else _COMBINERS[reduction])


@converts("scatter_add")
def _scatter_add(call: Call, x: Value, dim: int, indices: Value, source: Value) -> Value:
    return _scatter(at_least_float32(x), dim, indices, source, "add")


@converts("scatter_reduce.two")
def _scatter_reduce(
    call: Call, x: Value, dim: int, indices: Value, source: Value, reduction: str, includes_self: bool
) -> Value:
    x = at_least_float32(x)
    if not includes_self:
        lowest, highest = (-math.inf, math.inf) if is_float(call.dtype) else dtypes.named(call.dtype).limits
        neutral = {"prod": 1, "amax": lowest, "amin": highest}.get(reduction, 0)
        x = _scatter(x, dim, indices, neutral, "update")
    if reduction != "mean":
        return _scatter(x, dim, indices, source, _COMBINERS[reduction])
    counts = _scatter(filled(shape(x), int(includes_self), x.ty.dtype), dim, indices, 1, "add")
    divide = R.divide if is_float(call.dtype) else R.floor_divide
    return divide(_scatter(x, dim, indices, source, "add"), R.maximum(counts, 1))


@converts("nonzero")
def _nonzero(call: Call, x: Value) -> Value:
    return sliced(R.permute_dims(R.nonzero(x)), 1, 0, x.ty.ndim)


def _is_mask(index: Value) -> bool:
    return index.ty.dtype in ("bool", "uint8")


class _Selection:
    """NumPy's advanced indexing: the axes that have indices, and those indices in one shape."""

    def __init__(self, x: Value, indices: _Indices) -> None:
        by_axis: list[Value | None] = []
        for index in indices:
            if index is None or not _is_mask(index):
                by_axis.append(None if index is None else cast(index, "int64"))
                continue
            if not index.ty.ndim:
                raise unsupported("a mask of no axes")
            places = R.nonzero(index)
            by_axis += [R.take(places, row, 0) for row in range(index.ty.ndim)]
        self.axes = [axis for axis, index in enumerate(by_axis) if index is not None]
        self.columns = [index for index in by_axis if index is not None]
        self.extents = shape(reduce(R.add, self.columns))
        self.order = [*self.axes, *(axis for axis in range(x.ty.ndim) if axis not in self.axes)]
        """The axes of the data, with those that have indices first."""

        rank = len(self.extents)
        are_adjacent = self.axes[-1] - self.axes[0] == len(self.axes) - 1
        leading = self.axes[0] if are_adjacent else 0
        after = range(rank + leading, rank + x.ty.ndim - len(self.axes))
        self.result_order = [*range(rank, rank + leading), *range(rank), *after]
        """Moves the axes of the indices from the front to where PyTorch has them."""

    def rows(self) -> Value:
        return R.stack([broadcast(column, self.extents) for column in self.columns], -1)


@converts("index.Tensor", "_unsafe_index.Tensor")
def _index(call: Call, x: Value, indices: _Indices) -> Value:
    selection = _Selection(x, indices)
    if len(selection.axes) == 1:
        return R.take(x, selection.columns[0], selection.axes[0])
    return permute(R.gather_nd(permute(x, selection.order), selection.rows()), selection.result_order)


@converts("index_put", "_unsafe_index_put")
def _index_put(call: Call, x: Value, indices: _Indices, values: Value, accumulates: bool) -> Value:
    values = cast(values, call.dtype)
    mask = indices[0] if len(indices) == 1 else None
    if mask is not None and _is_mask(mask) and product(shape(values)) == 1 and not accumulates:
        chosen = reshape(cast(mask, "bool"), [*shape(mask), *[1] * (x.ty.ndim - mask.ty.ndim)])
        return R.where(chosen, reshape(values, []), x)
    selection = _Selection(x, indices)
    data = permute(x, selection.order)
    extents = [*selection.extents, *shape(data)[len(selection.axes) :]]
    values = reshape(values, shape(values)[max(values.ty.ndim - len(extents), 0) :])
    updates = broadcast(values, [extents[axis] for axis in selection.result_order])
    updates = permute(updates, inverse(selection.result_order))
    result = R.scatter_nd(data, selection.rows(), updates, "add" if accumulates else "update")
    return permute(result, inverse(selection.order))


@converts("masked_scatter")
def _masked_scatter(call: Call, x: Value, mask: Value, source: Value) -> Value:
    """A zero before the source is what the places outside the mask read."""
    extents = shape(R.where(mask, x, x))
    chosen = R.flatten(broadcast(mask, extents))
    places = R.where(chosen, R.cumsum(cast(chosen, "int64"), 0), 0)
    taken = R.take(R.nn.pad(R.flatten(source), [1, 0]), places, 0)
    return R.where(mask, reshape(taken, extents), x)


@converts("searchsorted.Tensor")
def _search(
    call: Call,
    rows: Value,
    values: Value,
    to_int32: bool,
    is_right: bool,
    side: str | None = None,
    sorter: Value | None = None,
) -> Value:
    dtype = dtype_name(torch.result_type(call.traced(0), call.traced(1)))
    if sorter is not None:
        rows = _gather(call, rows, -1, sorter)
    return R.searchsorted(cast(rows, dtype), cast(values, dtype), is_right or side == "right")


@converts("bucketize.Tensor")
def _bucketize(call: Call, values: Value, boundaries: Value, to_int32: bool, is_right: bool) -> Value:
    return _search(call, boundaries, values, to_int32, is_right)


@converts("repeat_interleave.Tensor")
def _repeated_places(call: Call, counts: Value, total: Size | None) -> Value:
    counts = cast(counts, "int64")
    require(counts >= 0, "a count of repetitions must not be negative")
    if total is None:
        (total,) = bound(R.sum(counts), "the number of repetitions")
    else:
        require(
            R.equal(R.sum(counts), cast(total, "int64")), "output_size must be the sum of the repetitions"
        )
    return R.searchsorted(R.cumsum(counts, 0), R.arange(total), right=True)


@converts("embedding_dense_backward")
def _embedding_backward(
    call: Call, gradient: Value, indices: Value, rows: Size, padding: Size, by_frequency: bool
) -> Value:
    count, features = product(shape(indices)), shape(gradient)[-1]
    places = reshape(cast(indices, "int64"), [count, 1])
    updates = reshape(at_least_float32(gradient), [count, features])
    dtype = updates.ty.dtype
    if padding != -1:
        updates = R.where(R.equal(places, cast(padding, "int64")), 0, updates)
    sums = R.scatter_nd(R.zeros([rows, features], dtype), places, updates, "add")
    if not by_frequency:
        return sums
    return sums / R.maximum(
        R.scatter_nd(R.zeros([rows, 1], dtype), places, R.ones([count, 1], dtype), "add"), 1
    )


@converts("_embedding_bag", "_embedding_bag_forward_only")
def _embedding_bag(
    call: Call,
    weight: Value,
    indices: Value,
    offsets: Value,
    by_frequency: bool,
    mode: int,
    is_sparse: bool,
    factors: Value | None,
    has_last_offset: bool,
    padding: int,
) -> list[Value]:
    """The rows that count for no bag go to one more, which is dropped."""
    if call.uses(1, 2, 3):
        raise unsupported("the bookkeeping for the gradient")
    kind = ("sum", "mean", "max")[mode]
    count, bags = shape(indices)[0], shape(offsets)[0] - int(has_last_offset)
    rows = at_least_float32(_embedding(call, weight, indices))
    dtype = rows.ty.dtype
    if factors is not None:
        rows = rows * along(cast(factors, dtype), 0, 2)
    bag = R.searchsorted(cast(offsets, "int64"), R.arange(count), right=True) - 1
    places = along(R.where(R.equal(indices, padding), cast(bags, "int64"), bag), 0, 2)
    start = filled([bags + 1, shape(weight)[1]], -math.inf if kind == "max" else 0, dtype)
    result = R.scatter_nd(start, places, rows, "max" if kind == "max" else "add")
    if kind != "sum":
        members = R.scatter_nd(R.zeros([bags + 1, 1], dtype), places, R.ones([count, 1], dtype), "add")
        result = R.where(members > 0, result / members if kind == "mean" else result, 0)
    return [sliced(result, 0, 0, bags)]
