"""Operators that rearrange elements by a rule on their indices."""

from __future__ import annotations

import math
from collections.abc import Sequence
from itertools import accumulate, pairwise

from xtir.dialects.index import ONE, ZERO, Expr, const, maximum, minimum
from xtir.dialects.index.expr import flat_index, indices_at, product
from xtir.dialects.relax import sizes
from xtir.dialects.relax.operator import operator
from xtir.dialects.relax.stages import (
    Dim,
    Dims,
    Ints,
    Number,
    Tensor,
    Tensors,
    Term,
    Value,
    axes_of,
    axis_of,
    broadcast_axis,
    cast,
    common_dtype,
    compute,
    expect,
    has_rank,
    has_shape,
    one_of,
    replaced,
    require,
    same,
    where,
)
from xtir.dialects.support.errors import XtirError

_INFERRED = const(-1)
"""The extent that `reshape` finds from the others."""


def equal_cuts(old: Dims, new: Dims) -> list[tuple[int, int]]:
    """Where the two shapes can be cut so that the parts hold equally many elements."""
    new_cut_after = {product(new[:cut]): cut for cut in range(len(new) + 1)}
    cuts = [(0, 0)]
    for old_cut in range(len(old) + 1):
        count = product(old[:old_cut])
        if count != 0 and count in new_cut_after:
            cuts.append((old_cut, new_cut_after[count]))
    cuts.append((len(old), len(new)))
    return cuts


def flattened_index(indices: Sequence[Expr], shape: Sequence[Expr]) -> Expr:
    """The row-major offset of `indices`. Those on axes of extent 1 are left out of it."""
    known = list(indices)
    for axis, size in enumerate(shape):
        if size == 1:
            known[axis] = ZERO
    return flat_index(known, shape)


def reshaped(x: Tensor, shape: Sequence[Expr]) -> Tensor:
    """The elements of `x`, in the same order, in a shape that has as many."""

    def element(*i: Expr) -> Term:
        # The axes between two cuts are reshaped on their own, which keeps the indices simple.
        cuts = equal_cuts(x.shape, tuple(shape))
        source: list[Expr] = []
        for (old_start, new_start), (old_end, new_end) in pairwise(cuts):
            offset = flattened_index(i[new_start:new_end], shape[new_start:new_end])
            source += indices_at(offset, x.shape[old_start:old_end])
        return x[source]

    return compute("reshape", shape, x.dtype, element)


def _inferred_extent(count: Expr, extents: Sequence[Expr]) -> Expr:
    """What the -1 among `extents` must be for them to hold `count` elements."""
    known = product(size for size in extents if size != _INFERRED)
    require(known != 0, "an extent cannot be inferred beside one of 0")
    quotient, remainder = count.divide(known)
    if remainder == 0:
        return quotient
    return count // known


@operator(is_view=True)
def reshape(x: Tensor, shape: Dims, allowzero: bool = False) -> Tensor:
    """An extent of -1 is inferred. The constant 0 is copied from `x`, unless `allowzero` is set."""
    count = product(x.shape)
    extents = list(shape)
    for axis, size in enumerate(shape):
        if size == 0 and not allowzero:
            extents[axis] = x.shape[axis_of(x, axis)]
    require(extents.count(_INFERRED) <= 1, "only one extent can be -1")
    if _INFERRED in extents:
        extents[extents.index(_INFERRED)] = _inferred_extent(count, extents)
    same(count, product(extents), lambda: f"{x} does not have the elements for shape ({sizes.show(*shape)})")
    return reshaped(x, extents)


@operator(is_view=True)
def flatten(x: Tensor) -> Tensor:
    return reshaped(x, [product(x.shape)])


@operator("nn.", is_view=True)
def batch_flatten(data: Tensor) -> Tensor:
    batch = data.shape[axis_of(data, 0)]
    return reshaped(data, [batch, product(data.shape[1:])])


@operator(is_view=True)
def expand_dims(x: Tensor, axis: Ints) -> Tensor:
    shape = list(x.shape)
    for new_axis in sorted(axes_of(x, axis, len(axis))):
        shape.insert(new_axis, ONE)
    return reshaped(x, shape)


def _axes_of_extent_one(x: Tensor) -> list[int]:
    """Since the rank cannot depend on the sizes, each call checks that no symbolic extent is 1."""
    for size in x.shape:
        if size.terms:
            is_not_one = maximum(size - 2, -size)
            expect(
                is_not_one,
                f"{x} would lose another axis when {sizes.show(size)} is 1; "
                "name the axes to squeeze, or compile for a fixed shape",
            )
    return [axis for axis, size in enumerate(x.shape) if size == 1]


@operator(is_view=True)
def squeeze(x: Tensor, axis: Ints | None = None) -> Tensor:
    """Without `axis`, drops the axes of extent 1. A call in which a symbolic extent is 1 is then refused."""
    if axis is None:
        dropped = _axes_of_extent_one(x)
    else:
        dropped = axes_of(x, axis)
    for number in dropped:
        same(ONE, x.shape[number], lambda number=number: f"{x} does not have extent 1 on axis {number}")
    shape = [size for number, size in enumerate(x.shape) if number not in dropped]
    return reshaped(x, shape)


@operator()
def permute_dims(x: Tensor, axes: Ints | None = None) -> Tensor:
    if axes is None:
        order = list(reversed(range(x.ndim)))
    else:
        order = axes_of(x, axes)
    has_rank(x, len(order))

    def element(*i: Expr) -> Term:
        source = [i[order.index(axis)] for axis in range(x.ndim)]
        return x[source]

    shape = [x.shape[axis] for axis in order]
    return compute("transpose", shape, x.dtype, element)


@operator()
def broadcast_to(x: Tensor, shape: Dims) -> Tensor:
    require(x.ndim <= len(shape), f"{x} has more axes than ({sizes.show(*shape)})")
    for axis in range(-x.ndim, 0):
        broadcast_axis(x, axis, shape[axis], lambda: f"{x} does not broadcast to ({sizes.show(*shape)})")
    return compute("broadcast", shape, x.dtype, lambda *i: x.broadcast(i))


@operator()
def concat(tensors: Tensors, axis: int | None = 0) -> Tensor:
    if axis is None:
        tensors = [flatten(x) for x in tensors]
        axis = 0
    dtype = common_dtype(*tensors)
    first = tensors[0]
    axis = axis_of(first, axis)
    for x in tensors[1:]:
        has_rank(x, first.ndim)
        has_shape(x, replaced(first.shape, axis, x.shape[axis]))
    parts = [x for x in tensors if x.shape[axis] != 0]
    if not parts:
        parts = [first]
    lengths = [part.shape[axis] for part in parts]
    starts = list(accumulate(lengths, initial=ZERO))

    def search(i: Dims, low: int, high: int) -> Value:
        """The element from whichever of `parts[low:high]` has it, by bisection."""
        if high - low == 1:
            return parts[low][replaced(i, axis, i[axis] - starts[low])]
        middle = (low + high) // 2
        return where([i[axis] - starts[middle]], search(i, middle, high), search(i, low, middle))

    shape = replaced(first.shape, axis, starts[-1])
    return compute("concat", shape, dtype, lambda *i: search(i, 0, len(parts)))


@operator()
def stack(tensors: Tensors, axis: int = 0) -> Tensor:
    for x in tensors[1:]:
        has_shape(x, tensors[0].shape)
    # Checked before `concat` does, so that an error has the operands' names.
    common_dtype(*tensors)
    expanded = [expand_dims(x, (axis,)) for x in tensors]
    return concat(expanded, axis)


def _extended(extents: Dims, rank: int) -> Dims:
    """`extents` with ones in front, up to `rank` of them."""
    return (ONE,) * (rank - len(extents)) + extents


@operator()
def tile(data: Tensor, repeats: Dims) -> Tensor:
    rank = max(data.ndim, len(repeats))
    tile_shape = _extended(data.shape, rank)
    counts = _extended(repeats, rank)

    def element(*i: Expr) -> Term:
        source = list(i)
        for axis, count in enumerate(counts):
            if count != 1:
                source[axis] %= tile_shape[axis]
        return data.broadcast(source)

    shape = [size * count for size, count in zip(tile_shape, counts)]
    return compute("tile", shape, data.dtype, element)


@operator()
def repeat(data: Tensor, repeats: int, axis: int | None = None) -> Tensor:
    if axis is None:
        data = flatten(data)
        axis = 0
    axis = axis_of(data, axis)

    def element(*i: Expr) -> Term:
        return data[replaced(i, axis, i[axis] // repeats)]

    shape = replaced(data.shape, axis, data.shape[axis] * repeats)
    return compute("repeat", shape, data.dtype, element)


def _padded_shape(x: Tensor, widths: Sequence[tuple[Expr, Expr]]) -> list[Expr]:
    return [before + size + after for size, (before, after) in zip(x.shape, widths)]


def padded(x: Tensor, widths: Sequence[tuple[Expr, Expr]], value: Value) -> Tensor:
    """`x` with constants before and after each axis; `x` itself if there are none."""
    if all(before == 0 and after == 0 for before, after in widths):
        return x

    def element(*i: Expr) -> Value:
        source: list[Expr] = []
        lower_bounds: list[Expr] = []
        upper_bounds: list[Expr] = []
        for index, size, (before, after) in zip(i, x.shape, widths):
            position = index - before
            source.append(position)
            if before != 0:
                lower_bounds.append(position)
            if after != 0:
                upper_bounds.append(size - position - 1)
        return where(lower_bounds + upper_bounds, x[source], cast(value, x.dtype))

    return compute("pad", _padded_shape(x, widths), x.dtype, element)


def _brought_inside(index: Expr, size: Expr, pad_mode: str) -> Expr:
    """The index in `range(size)` whose element is repeated at `index`."""
    if pad_mode == "reflect":
        period = size * 2 - 2
        phase = index % period
        return minimum(phase, period - phase)
    if pad_mode == "circular":
        return index % size
    return minimum(maximum(index, ZERO), size - 1)


def _source_of_padding(index: Expr, size: Expr, before: Expr, after: Expr, pad_mode: str) -> Expr:
    """Where an index of a padded axis reads. What is cropped is not repeated."""
    if before == 0 and after == 0:
        return index
    start = sizes.simplified(maximum(-before, ZERO))
    end = size + sizes.simplified(minimum(after, ZERO))
    return start + _brought_inside(index - before - start, end - start, pad_mode)


@operator("nn.")
def pad(data: Tensor, pad_width: Dims, pad_mode: str = "constant", pad_value: Number = 0.0) -> Tensor:
    """`pad_width` has the widths before and after each axis in turn. A negative one crops."""
    if len(pad_width) != 2 * data.ndim:
        raise XtirError(f"{data} needs {2 * data.ndim} widths, not {len(pad_width)}")
    one_of("pad_mode", pad_mode, "constant", "reflect", "replicate", "circular")
    widths = list(zip(pad_width[::2], pad_width[1::2]))
    if pad_mode == "constant":
        if isinstance(pad_value, float) and not math.isfinite(pad_value):
            require(data.dtype.is_float, f"{pad_value} is not a value of {data.dtype}")
        return padded(data, widths, pad_value)

    def element(*i: Expr) -> Term:
        source: list[Expr] = []
        for index, size, (before, after) in zip(i, data.shape, widths):
            source.append(_source_of_padding(index, size, before, after, pad_mode))
        return data[source]

    return compute("pad", _padded_shape(data, widths), data.dtype, element)


def _declare_triangle(name: str, side: int) -> None:
    """The operator keeps diagonal `k`, and what is above it if `side` is 1, or below it if that is -1."""

    def definition(x: Tensor, k: Dim = ZERO) -> Tensor:
        require(x.ndim >= 2, f"{x} must have at least 2 axes")

        def element(*i: Expr) -> Value:
            row, column = i[-2:]
            diagonal = column - row
            return where([(diagonal - k) * side], x[i], cast(0, x.dtype))

        return compute(name, x.shape, x.dtype, element)

    operator(name)(definition)


_declare_triangle("tril", -1)
_declare_triangle("triu", 1)
