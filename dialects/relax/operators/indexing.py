"""Operators whose indices are data. One that is out of range is an error; a negative one counts back."""

from __future__ import annotations

import math
from collections.abc import Sequence

from xtir.dialects.index import Expr
from xtir.dialects.relax import sizes
from xtir.dialects.relax.operator import operator
from xtir.dialects.relax.operators.layout import flatten
from xtir.dialects.relax.stages import (
    Dim,
    F,
    Number,
    Tensor,
    Term,
    Value,
    axis_of,
    cast,
    compute,
    has_rank,
    holding,
    one_of,
    replaced,
    require,
    same,
)
from xtir.dialects.support.dtypes import FLOAT32, INT64


def _read_index(indices: Tensor, place: Sequence[Value]) -> Term:
    """An element of `indices` as an int64. A large unsigned one must not turn negative."""
    index = indices[place]
    if indices.dtype.name == "uint64":
        _, highest = INT64.limits
        index = F.min(index, highest)
    return cast(index, INT64)


def _checked_load(x: Tensor, place: Sequence[Value]) -> Term:
    """A load even from a constant of one element, so that its index is checked."""
    return Term("load", x, *place)


def _from_front(index: Term, size: Expr) -> Term:
    """A negative index, counted from the front. One out of range keeps its value, for the error to show."""
    counts_back = (index < 0) & (index + size >= 0)
    return F.Select(counts_back, index + size, index)


@operator()
def take(x: Tensor, indices: Tensor, axis: int | None = None, mode: str = "fast") -> Tensor:
    """`mode` says what an index out of range gives: an error ("fast"), or as "wrap", "clip" or "nan" say."""
    holding("integers", indices)
    one_of("mode", mode, "fast", "wrap", "clip", "nan")
    if mode == "nan":
        require(x.dtype.is_float, f"mode 'nan' needs floats, but x is {x.dtype}")
    if axis is None and x.ndim != 1:
        x = flatten(x)
    axis = axis_of(x, axis or 0)
    size = x.shape[axis]

    def element(*i: Expr) -> Term:
        # The axes of `indices` stand in the result where `axis` was.
        end = axis + indices.ndim
        index = _read_index(indices, i[axis:end])
        if mode == "fast":
            position = _from_front(index, size)
        elif mode == "wrap":
            position = F.floormod(index, size)
        else:
            position = F.min(F.max(index, 0), size - 1)
        value = _checked_load(x, [*i[:axis], position, *i[end:]])
        if mode == "nan":
            return F.Select(F.EQ(index, position), value, math.nan)
        return value

    return compute("take", replaced(x.shape, axis, *indices.shape), x.dtype, element)


@operator()
def gather_elements(data: Tensor, indices: Tensor, axis: int = 0) -> Tensor:
    holding("integers", indices)
    has_rank(indices, data.ndim)
    axis = axis_of(data, axis)
    for other in range(data.ndim):
        if other != axis:
            is_longer = sizes.holds(indices.shape[other] - data.shape[other] - 1)
            require(not is_longer, f"{indices} is longer than {data} on axis {other}")

    def element(*i: Expr) -> Term:
        position = _from_front(_read_index(indices, i), data.shape[axis])
        return _checked_load(data, replaced(i, axis, position))

    return compute("gather", indices.shape, data.dtype, element)


@operator()
def gather_nd(data: Tensor, indices: Tensor, batch_dims: int = 0) -> Tensor:
    holding("integers", indices)
    # Each row of `indices`, along its last axis, has the positions on `depth` axes of `data`.
    last_axis = axis_of(indices, -1)
    depth = indices.shape[last_axis].constant or 0
    require(0 <= batch_dims <= last_axis, f"{indices} has too few axes for batch_dims={batch_dims}")
    fits = 0 < depth <= data.ndim - batch_dims
    require(fits, f"the last axis of {indices} does not fit {data} as an index")
    for axis in range(batch_dims):
        same(indices.shape[axis], data.shape[axis], lambda: f"{data} and {indices} differ in their batch")

    def element(*i: Expr) -> Term:
        row = i[:last_axis]
        positions: list[Term] = []
        for column in range(depth):
            index = _read_index(indices, [*row, column])
            positions.append(_from_front(index, data.shape[batch_dims + column]))
        return _checked_load(data, [*i[:batch_dims], *positions, *i[last_axis:]])

    shape = [*indices.shape[:last_axis], *data.shape[batch_dims + depth :]]
    return compute("gather", shape, data.dtype, element)


@operator()
def one_hot(indices: Tensor, on_value: Number, off_value: Number, depth: Dim, axis: int = -1) -> Tensor:
    """float32, or int64 if both values are integers. An index outside `range(depth)` turns nothing on."""
    holding("integers", indices)
    axis = axis_of(indices, axis, 1)
    has_float = isinstance(on_value, float) or isinstance(off_value, float)
    dtype = FLOAT32 if has_float else INT64

    def element(*i: Expr) -> Term:
        index = indices[replaced(i, axis)]
        return F.Select(F.EQ(index, i[axis]), cast(on_value, dtype), cast(off_value, dtype))

    shape = [*indices.shape[:axis], depth, *indices.shape[axis:]]
    return compute("one_hot", shape, dtype, element)
