"""Operators that read an image at coordinates which are data."""

from __future__ import annotations

import itertools
from collections.abc import Callable, Sequence
from functools import reduce
from typing import NamedTuple

from xtir.dialects.index import ONE, ZERO, Expr, const, maximum
from xtir.dialects.relax.operator import operator
from xtir.dialects.relax.operators.axis_order import AxisOrder
from xtir.dialects.relax.operators.resizing import tap_weights
from xtir.dialects.relax.operators.windows import SPATIAL_AXES, Window
from xtir.dialects.relax.stages import (
    Dims,
    F,
    Ints,
    Tensor,
    Term,
    Value,
    accumulator,
    cast,
    compute,
    expect,
    has_rank,
    has_shape,
    holding,
    one_of,
    reduction,
    require,
    same,
)
from xtir.dialects.support.dtypes import INT64, DType

_METHODS = {"nearest": "nearest", "bilinear": "linear", "bicubic": "cubic"}
_CUBIC_ALPHA = -0.75


class _Tap(NamedTuple):
    place: Term
    """Always inside the axis."""
    weight: Term


def _clamped(x: Value, low: Value, high: Value) -> Term:
    """A NaN gives `low`."""
    return F.Select(F.GT(x, low), F.min(x, high), low)


def _reflected(x: Term, low: Term, high: Term) -> Term:
    span = high - low
    distance = F.abs(x - low)
    within_period = distance - F.floor(distance / (span * 2)) * (span * 2)
    return F.Select(span > 0, low + F.min(within_period, span * 2 - within_period), low)


def _taps(
    coordinate: Term, size: Expr, dtype: DType, method: str, padding: str, align_corners: bool = False
) -> list[_Tap]:
    """The elements of one axis that contribute at a coordinate."""
    zero, last = cast(0, dtype), cast(size - 1, dtype)
    margin = 0.0 if align_corners else 0.5

    def brought_inside(x: Term) -> Term:
        if padding == "reflection":
            x = _reflected(x, zero - margin, last + margin)
        return _clamped(x, zero, last)

    if padding != "zeros" and method != "cubic":
        coordinate = brought_inside(coordinate)
    if method == "nearest":
        base, weights = F.round(coordinate), {0: cast(1, dtype)}
    else:
        base = F.floor(coordinate)
        weights = tap_weights(method, coordinate - base, _CUBIC_ALPHA)
    taps: list[_Tap] = []
    for offset, weight in weights.items():
        place = base + offset
        if padding == "zeros":
            weight = F.Select((place < 0) | (place > last), zero, weight)
        inside = brought_inside(place) if method == "cubic" else _clamped(place, zero, last)
        taps.append(_Tap(cast(inside, INT64), weight))
    return taps


def _sampler(
    shape: Sequence[Expr], rank: int, dtype: DType, taps_of: Callable[[int, Dims], list[_Tap]]
) -> Callable[[Sequence[Expr], Callable[[list[Term]], Term]], Term]:
    """Tabulates the taps of each axis at each point in `shape`, as all channels share them.

    The result takes a point and a way to load an element, and gives the sample there.
    """

    def table(axis: int, number: int, field: int, kind: DType) -> Tensor:
        return compute(_Tap._fields[field], shape, kind, lambda *i: taps_of(axis, i)[number][field])

    count = len(taps_of(0, (ZERO,) * len(shape)))
    tables = [
        [(table(axis, number, 0, INT64), table(axis, number, 1, dtype)) for number in range(count)]
        for axis in range(rank)
    ]

    def sample(point: Sequence[Expr], load: Callable[[list[Term]], Term]) -> Term:
        taps = [[_Tap(index[point], weight[point]) for index, weight in axis] for axis in tables]
        summands: list[Term] = []
        for corner in itertools.product(*taps):
            weight = reduce(F.Mul, [tap.weight for tap in corner])
            value = cast(load([tap.place for tap in corner]), dtype)
            summands.append(F.Select(F.EQ(weight, 0), 0, value * weight))
        return reduce(F.Add, summands)

    return sample


@operator("image.")
def grid_sample(
    data: Tensor,
    grid: Tensor,
    method: str = "bilinear",
    layout: str = "NCHW",
    padding_mode: str = "zeros",
    align_corners: bool = False,
) -> Tensor:
    """Samples any number of axes. `grid` has the coordinates, from -1 to 1, on its axis 1, with x first."""
    one_of("method", method, *_METHODS)
    one_of("layout", layout, "NCW", "NCHW", "NCDHW")
    one_of("padding_mode", padding_mode, "zeros", "border", "reflection")
    require(data.ndim > 2, f"{data} has no axis to sample")
    batch, channels, *extents = data.shape
    rank = len(extents)
    has_rank(grid, data.ndim)
    has_shape(grid, [batch, const(rank), *grid.shape[2:]])
    dtype = accumulator(holding("floats", grid))
    if data.dtype.is_float and data.dtype.bits > dtype.bits:
        dtype = data.dtype

    def taps_of(axis: int, point: Dims) -> list[_Tap]:
        size = extents[axis]
        from_start = cast(grid[[point[0], rank - 1 - axis, *point[1:]]], dtype) + 1
        if align_corners:
            coordinate = from_start / 2 * cast(size - 1, dtype)
        else:
            coordinate = (from_start * cast(size, dtype) - 1) / 2
        return _taps(coordinate, size, dtype, _METHODS[method], padding_mode, align_corners)

    sample = _sampler([batch, *grid.shape[2:]], rank, dtype, taps_of)

    def element(n: Expr, channel: Expr, *place: Expr) -> Term:
        if method == "nearest":  # with no arithmetic, which would round large integers
            taps = [taps_of(axis, (n, *place))[0] for axis in range(rank)]
            is_inside = reduce(F.And, [tap.weight > 0 for tap in taps])
            return F.Select(is_inside, data[[n, channel, *(tap.place for tap in taps)]], cast(0, data.dtype))
        return sample([n, *place], lambda indices: data[[n, channel, *indices]])

    return compute("grid_sample", [batch, channels, *grid.shape[2:]], data.dtype, element)


@operator("image.")
def affine_grid(data: Tensor, size: Dims, align_corners: bool = True) -> Tensor:
    """The `grid` for `grid_sample` that a batch of affine matrices makes of an even one."""
    dtype = holding("floats", data)
    wide = accumulator(dtype)
    has_rank(data, 3)
    if len(size) == 1:
        size *= 2
    rank = len(size)
    has_shape(data, [data.shape[0], const(rank), const(rank + 1)])

    def even(index: Expr, extent: Expr) -> Term:
        if align_corners:
            return cast(index * 2 + 1 - extent, wide) / cast(maximum(extent - 1, ONE), wide)
        return cast(index * 2 + 1, wide) / cast(extent, wide) - 1

    def element(n: Expr, row: Expr, *place: Expr) -> Term:
        total = data[n, row, rank]
        for axis, (index, extent) in enumerate(zip(place, size)):
            total += data[n, row, rank - 1 - axis] * even(index, extent)
        return total

    return compute("affine_grid", [data.shape[0], rank, *size], dtype, element)


@operator("nn.")
def deform_conv(
    data: Tensor,
    offset: Tensor,
    weight: Tensor,
    mask: Tensor | None = None,
    strides: Ints = (1,),
    padding: Dims = (ZERO,),
    dilation: Ints = (1,),
    groups: int = 1,
    offset_groups: int = 1,
) -> Tensor:
    """A convolution whose taps are moved by `offset` and scaled by `mask`, with channels first.

    The channels of `offset` run over the offset groups, then the taps, then the axes.
    """
    dtype = holding("floats", data, offset, weight, *([] if mask is None else [mask]))
    wide = accumulator(dtype)
    rank = data.ndim - 2
    require(1 <= rank <= len(SPATIAL_AXES), f"{data} must have 3, 4 or 5 axes")
    require(groups > 0 and offset_groups > 0, "groups and offset_groups must be at least 1")
    has_rank(weight, data.ndim)
    filters, group_channels, *kernel = weight.shape
    require(not any(extent.terms for extent in kernel), f"{weight} must have a kernel of fixed size")
    layout = f"NC{SPATIAL_AXES[rank - 1]}"
    window = Window(data, AxisOrder("layout", layout, layout), kernel, strides, padding, dilation)
    channels = same(group_channels * groups, window.channels, lambda: f"{weight} does not fit {data}")
    expect(-(channels % offset_groups), f"the channels of {data} are not {offset_groups} equal groups")
    expect(-(filters % groups), f"the filters of {weight} are not {groups} equal groups")
    counts = window.counts()
    tap_count = reduce(Expr.__mul__, kernel)
    has_shape(offset, [window.batch, tap_count * offset_groups * rank, *counts])
    if mask is not None:
        has_shape(mask, [window.batch, tap_count * offset_groups, *counts])

    def channel_of(group: Expr, tap: Sequence[Expr]) -> Expr:
        for index, extent in zip(tap, kernel):
            group = group * extent + index
        return group

    def taps_of(number: int, point: Dims) -> list[_Tap]:
        n, group, tap, place = point[0], point[1], point[2 : 2 + rank], point[2 + rank :]
        axis = window.axes[number]
        unmoved = place[number] * axis.stride + tap[number] * axis.dilation - axis.padding_before
        coordinate = cast(unmoved, wide) + offset[[n, channel_of(group, tap) * rank + number, *place]]
        return _taps(coordinate, axis.size, wide, "linear", "zeros")

    sample = _sampler([window.batch, const(offset_groups), *kernel, *counts], rank, wide, taps_of)

    def column(n: Expr, channel: Expr, *i: Expr) -> Term:
        group = channel // (channels // offset_groups) if offset_groups > 1 else ZERO
        value = sample([n, group, *i], lambda indices: data[[n, channel, *indices]])
        return value if mask is None else value * mask[[n, channel_of(group, i[:rank]), *i[rank:]]]

    columns = compute("columns", [window.batch, channels, *kernel, *counts], wide, column)

    def product(i: Dims, steps: Dims) -> Term:
        n, filter, *place = i
        first = filter // (filters // groups) * group_channels if groups > 1 else ZERO
        return columns[[n, first + steps[0], *steps[1:], *place]] * weight[[filter, *steps]]

    return reduction("deform_conv", "sum", [window.batch, filters, *counts], weight.shape[1:], dtype, product)
