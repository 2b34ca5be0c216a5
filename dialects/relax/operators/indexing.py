"""Operators whose indices are data. One that is out of range is an error; a negative one counts back."""

from __future__ import annotations

import math
from collections.abc import Sequence

from xtir.dialects.index import Expr
from xtir.dialects.relax import sizes
from xtir.dialects.relax.operator import operator
from xtir.dialects.relax.operators.layout import flatten
from xtir.dialects.relax.operators.slicing import python_slice
from xtir.dialects.relax.stages import (
    Dim,
    Dims,
    F,
    Number,
    Tensor,
    Term,
    Value,
    axes_of,
    axis_of,
    cast,
    common_dtype,
    compute,
    has_rank,
    has_shape,
    holding,
    one_of,
    reduction,
    replaced,
    require,
    same,
    where,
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


@operator()
def reverse_sequence(data: Tensor, seq_lengths: Tensor, seq_axis: int = 1, batch_axis: int = 0) -> Tensor:
    """Reverses the first elements of each sequence. A length that the axis cannot have is an error."""
    holding("integers", seq_lengths)
    seq_axis, batch_axis = axes_of(data, (seq_axis, batch_axis))
    has_shape(seq_lengths, [data.shape[batch_axis]])

    def element(*i: Expr) -> Term:
        length = _read_index(seq_lengths, [i[batch_axis]])
        position = F.Select(length > i[seq_axis], length - 1 - i[seq_axis], i[seq_axis])
        return _checked_load(data, replaced(i, seq_axis, F.Select(length < 0, length, position)))

    return compute("reverse_sequence", data.shape, data.dtype, element)


@operator()
def slice_scatter(
    input_tensor: Tensor, src: Tensor, start: Dim, end: Dim, step: int, axis: int = 0
) -> Tensor:
    """`input_tensor` with `src` in the place of a slice, whose bounds are read as Python reads them."""
    dtype = common_dtype(input_tensor, src)
    axis = axis_of(input_tensor, axis)
    require(step > 0, "step must be at least 1")
    first, length, _ = python_slice(input_tensor.shape[axis], start, end, step, False)
    has_shape(src, replaced(input_tensor.shape, axis, sizes.simplified(length)))

    def element(*i: Expr) -> Value:
        distance = i[axis] - first
        is_replaced = [distance, -(distance % step), length - 1 - distance // step]
        return where(is_replaced, src[replaced(i, axis, distance // step)], input_tensor[i])

    return compute("slice_scatter", input_tensor.shape, dtype, element)


@operator()
def grouped_matmul(x: Tensor, weights: Tensor, groups: Tensor, transposed: bool = False) -> Tensor:
    """Multiplies each row of `x` by each of the matrices that its row of `groups` names, as experts do."""
    dtype = holding("numbers", x, weights)
    holding("integers", groups)
    has_rank(x, 2)
    has_rank(weights, 3)
    has_rank(groups, 2)
    rows, depth = x.shape
    width = weights.shape[1 if transposed else 2]
    has_shape(weights, [weights.shape[0], *((width, depth) if transposed else (depth, width))])
    has_shape(groups, [rows, groups.shape[1]])

    def product(i: Dims, steps: Dims) -> Term:
        row, choice, column = i
        (k,) = steps
        place = (column, k) if transposed else (k, column)
        return x[row, k] * _checked_load(weights, [_read_index(groups, [row, choice]), *place])

    return reduction("grouped_matmul", "sum", [rows, groups.shape[1], width], [depth], dtype, product)
