"""The maximum, the sum or the average in each window, over one, two or three axes."""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from typing import NamedTuple

from xtir.dialects.index import ONE, ZERO, Expr, const, maximum, minimum
from xtir.dialects.index.expr import product
from xtir.dialects.relax.operator import operator
from xtir.dialects.relax.operators.axis_order import AxisOrder
from xtir.dialects.relax.operators.windows import SPATIAL_AXES, Window, WindowAxis, per_axis
from xtir.dialects.relax.stages import (
    Dims,
    Ints,
    Tensor,
    Term,
    Value,
    average,
    compute,
    holding,
    reduction,
    where,
)
from xtir.dialects.support.dtypes import DType


def _window_average(
    shape: Sequence[Expr],
    kernel: Sequence[Expr],
    dtype: DType,
    element: Callable[[Dims, Dims], Value],
    count: Callable[[Dims], Expr],
) -> Tensor:
    """`element` takes indices of the result and taps. `count` gives the divisor at those indices."""

    def total(name: str, wide: DType, summand: Callable[[Value, Dims], Term]) -> Tensor:
        return reduction(name, "sum", shape, kernel, wide, lambda i, taps: summand(element(i, taps), i))

    return average("pool", dtype, total, count)


def _neutral_element(kind: str, dtype: DType) -> float:
    """The padding that changes neither the maximum nor the sum of a window."""
    if kind != "max":
        return 0
    if dtype.is_float:
        return -math.inf
    lowest, _ = dtype.limits
    return lowest


def _counted_taps(axis: WindowAxis, position: Expr, count_include_pad: bool) -> Expr:
    """How many taps of the window at `position` count toward its average. One that overhangs never does."""
    start = position * axis.stride - axis.padding_before
    if count_include_pad:
        first_tap = ZERO
        end = axis.size + axis.padding_after
    else:
        first_tap = maximum((-start).ceildiv(axis.dilation), ZERO)
        end = axis.size
    end_tap = minimum((end - start).ceildiv(axis.dilation), axis.kernel)
    return end_tap - first_tap


def _declare_pool(spatial_axes: str, kind: str) -> None:
    """`kind` is "max", "sum" or "avg"."""
    rank = len(spatial_axes)
    data_axes = f"NC{spatial_axes}"
    counts_padding_by_default = kind == "avg" and rank != 2

    def definition(
        data: Tensor,
        pool_size: Ints = (1,) * rank,
        strides: Ints = (1,) * rank,
        padding: Dims = (ZERO,) * rank,
        dilation: Ints = (1,) * rank,
        ceil_mode: bool = False,
        count_include_pad: bool = counts_padding_by_default,
        layout: str = data_axes,
        out_layout: str | None = None,
    ) -> Tensor:
        dtype = holding("numbers", data)
        kernel = [const(size) for size in per_axis("pool_size", pool_size, rank)]
        order = AxisOrder("layout", layout, data_axes, may_block=True)
        out_order = AxisOrder("out_layout", out_layout or layout, data_axes, may_block=True)
        window = Window(data, order, kernel, strides, padding, dilation)
        counts = window.counts(ceil_mode)
        source = window.padded_data(counts, _neutral_element(kind, dtype), ceil_mode)
        shape = out_order.stored_shape([window.batch, window.channels, *counts])

        def element(i: Dims, taps: Dims) -> Term:
            sample, channel, *positions = out_order.logical_indices(i)
            return source[window.indices(sample, channel, positions, taps)]

        def count(i: Dims) -> Expr:
            is_padded = source is not data
            if not is_padded or (count_include_pad and not ceil_mode):
                return product(kernel)
            _, _, *positions = out_order.logical_indices(i)
            taps = ONE
            for axis, position in zip(window.axes, positions):
                taps *= _counted_taps(axis, position, count_include_pad)
            return taps

        if kind != "avg":
            return reduction(f"{kind}_pool", kind, shape, kernel, dtype, element)
        return _window_average(shape, kernel, dtype, element, count)

    operator(f"nn.{kind}_pool{rank}d")(definition)


class _AdaptiveAxis(NamedTuple):
    """An axis of `size` that is covered by `windows` windows of about equal length."""

    size: Expr
    windows: int

    @property
    def is_even(self) -> bool:
        return self.size % self.windows == 0

    @property
    def longest(self) -> Expr:
        """No window is longer. An uneven one is rounded outward at both ends."""
        length = self.size // self.windows
        return length if self.is_even else length + 2

    def start(self, position: Expr) -> Expr:
        return position * self.size // self.windows

    def end(self, position: Expr) -> Expr:
        return ((position + 1) * self.size).ceildiv(self.windows)


def _adaptive_average(data: Tensor, order: AxisOrder, out_order: AxisOrder, output_size: Ints) -> Tensor:
    batch, channels, *extents = order.logical_shape(data)
    counts = per_axis("output_size", output_size, len(extents))
    axes = [_AdaptiveAxis(size, count) for size, count in zip(extents, counts)]

    def element(i: Dims, taps: Dims) -> Value:
        sample, channel, *positions = out_order.logical_indices(i)
        source = [sample, channel]
        is_in_window: list[Expr] = []
        for axis, position, tap in zip(axes, positions, taps):
            index = axis.start(position) + tap
            source.append(index)
            if not axis.is_even:
                is_in_window.append(axis.end(position) - index - 1)
        return where(is_in_window, data[order.stored_indices(source)], 0)

    def count(i: Dims) -> Expr:
        _, _, *positions = out_order.logical_indices(i)
        lengths = [axis.end(position) - axis.start(position) for axis, position in zip(axes, positions)]
        return product(lengths)

    shape = out_order.stored_shape([batch, channels, *map(const, counts)])
    kernel = [axis.longest for axis in axes]
    return _window_average(shape, kernel, data.dtype, element, count)


def _reordered(data: Tensor, order: AxisOrder, out_order: AxisOrder) -> Tensor:
    def element(*i: Expr) -> Term:
        return data[order.stored_indices(out_order.logical_indices(i))]

    shape = out_order.stored_shape(order.logical_shape(data))
    return compute("copy", shape, data.dtype, element)


def _declare_adaptive_pool(spatial_axes: str) -> None:
    data_axes = f"NC{spatial_axes}"

    def definition(
        data: Tensor, output_size: Ints | None = None, layout: str = data_axes, out_layout: str | None = None
    ) -> Tensor:
        holding("floats", data)
        order = AxisOrder("layout", layout, data_axes)
        out_order = AxisOrder("out_layout", out_layout or layout, data_axes)
        if output_size is None:
            return _reordered(data, order, out_order)
        return _adaptive_average(data, order, out_order, output_size)

    operator(f"nn.adaptive_avg_pool{len(spatial_axes)}d")(definition)


for _spatial_axes in SPATIAL_AXES:
    _declare_pool(_spatial_axes, "max")
    _declare_pool(_spatial_axes, "sum")
    _declare_pool(_spatial_axes, "avg")
    _declare_adaptive_pool(_spatial_axes)
