"""Convolutions over one, two or three axes, and their transposes."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import NamedTuple

from xtir.dialects.index import ZERO, Expr
from xtir.dialects.relax import sizes
from xtir.dialects.relax.operator import operator
from xtir.dialects.relax.operators.axis_order import AxisOrder
from xtir.dialects.relax.operators.windows import SPATIAL_AXES, Window, per_axis
from xtir.dialects.relax.stages import (
    Dims,
    Ints,
    Tensor,
    Term,
    Value,
    accumulator,
    cast,
    compute,
    converted,
    holding,
    reduction,
    require,
    same,
    where,
)
from xtir.dialects.support.dtypes import DType


class _Filters(NamedTuple):
    """The weights of a convolution, whatever their layout."""

    outputs: Expr
    """The number of filters, which is that of the result's channels."""
    depth: Expr
    """The number of channels that each filter reads: those of one group."""
    kernel: Sequence[Expr]
    groups: int
    weight: Callable[[Expr, Expr, Sequence[Expr]], Term]
    """By output channel, input channel in the group, and tap on each axis."""

    def input_channel(self, output: Expr, in_group: Expr) -> Expr:
        """The channel of the data that is number `in_group` in the group of filter `output`."""
        if self.groups == 1:
            return in_group
        group = output // (self.outputs // self.groups)
        if self.depth == 1:
            return group
        return group * self.depth + in_group


def _convolve(window: Window, filters: _Filters, out_order: AxisOrder, dtype: DType) -> Tensor:
    groups = filters.groups
    inputs = filters.depth * groups
    same(window.channels, inputs, lambda: f"{window.data} must have {sizes.show(inputs)} channels for weight")
    in_whole_groups = filters.outputs // groups * groups
    same(filters.outputs, in_whole_groups, lambda: f"the filters of weight do not form {groups} groups")
    counts = window.counts()
    source = window.padded_data(counts, 0)
    wide = accumulator(dtype)

    def product(i: Dims, steps: Dims) -> Term:
        sample, output, *positions = out_order.logical_indices(i)
        in_group, *taps = steps
        channel = filters.input_channel(output, in_group)
        element = source[window.indices(sample, channel, positions, taps)]
        weight = filters.weight(output, in_group, taps)
        return cast(element, wide) * cast(weight, wide)

    shape = out_order.stored_shape([window.batch, filters.outputs, *counts])
    sums = reduction("conv", "sum", shape, [filters.depth, *filters.kernel], wide, product)
    return converted(sums, dtype)


def _declare_convolution(spatial_axes: str) -> None:
    rank = len(spatial_axes)
    data_axes = f"NC{spatial_axes}"
    kernel_axes = f"OI{spatial_axes}"

    def definition(
        data: Tensor,
        weight: Tensor,
        strides: Ints = (1,) * rank,
        padding: Dims = (ZERO,) * rank,
        dilation: Ints = (1,) * rank,
        groups: int = 1,
        data_layout: str = data_axes,
        kernel_layout: str = kernel_axes,
        out_layout: str | None = None,
        out_dtype: DType | None = None,
    ) -> Tensor:
        """`padding` is one width, one for each axis, or those before all axes and then those after."""
        require(groups > 0, "groups must be positive")
        kernel_order = AxisOrder("kernel_layout", kernel_layout, kernel_axes, may_block=True)
        outputs, depth, *kernel = kernel_order.logical_shape(weight)
        data_order = AxisOrder("data_layout", data_layout, data_axes, may_block=True)
        window = Window(data, data_order, kernel, strides, padding, dilation)
        out_order = AxisOrder("out_layout", out_layout or data_layout, data_axes, may_block=True)
        dtype = out_dtype or holding("numbers", data, weight)

        def weight_at(output: Expr, in_group: Expr, taps: Sequence[Expr]) -> Term:
            return weight[kernel_order.stored_indices([output, in_group, *taps])]

        filters = _Filters(outputs, depth, kernel, groups, weight_at)
        return _convolve(window, filters, out_order, dtype)

    operator(f"nn.conv{rank}d")(definition)


def _spread(window: Window) -> Tensor:
    """The data with its elements a stride apart, and zeros between them."""
    data = window.data
    order = window.order

    def element(*i: Expr) -> Value:
        sample, channel, *positions = order.logical_indices(i)
        source = [sample, channel]
        is_on_stride: list[Expr] = []
        for axis, position in zip(window.axes, positions):
            source.append(position // axis.stride)
            is_on_stride.append(-(position % axis.stride))
        return where(is_on_stride, data[order.stored_indices(source)], cast(0, data.dtype))

    extents = [(axis.size - 1) * axis.stride + 1 for axis in window.axes]
    shape = order.stored_shape([window.batch, window.channels, *extents])
    return compute(data.name, shape, data.dtype, element)


def _transposed_padding(window: Window, output_padding: Ints) -> Dims:
    """The padding of the spread data: all that a window can overlap it by, less the given padding."""
    before: list[Expr] = []
    after: list[Expr] = []
    for axis, extra in zip(window.axes, output_padding):
        before.append(axis.span - 1 - axis.padding_before)
        after.append(axis.span - 1 - axis.padding_after + extra)
    return (*before, *after)


def _transposed_filters(weight: Tensor, order: AxisOrder, groups: int) -> _Filters:
    """The filters mirrored on each axis, with the inputs and the outputs of each group exchanged."""
    inputs, outputs_per_group, *kernel = order.logical_shape(weight)
    depth = inputs // groups
    same(inputs, depth * groups, lambda: f"the inputs of {weight} do not form {groups} groups")

    def weight_at(output: Expr, in_group: Expr, taps: Sequence[Expr]) -> Term:
        if groups == 1:
            channels = [in_group, output]
        else:
            group = output // outputs_per_group
            channels = [group * depth + in_group, output % outputs_per_group]
        mirrored = [size - 1 - tap for size, tap in zip(kernel, taps)]
        return weight[order.stored_indices([*channels, *mirrored])]

    return _Filters(outputs_per_group * groups, depth, kernel, groups, weight_at)


def _declare_transposed_convolution(spatial_axes: str) -> None:
    rank = len(spatial_axes)
    data_axes = f"NC{spatial_axes}"
    kernel_axes = f"IO{spatial_axes}"

    def definition(
        data: Tensor,
        weight: Tensor,
        strides: Ints = (1,) * rank,
        padding: Dims = (ZERO,) * rank,
        output_padding: Ints = (0,) * rank,
        dilation: Ints = (1,) * rank,
        groups: int = 1,
        data_layout: str = data_axes,
        kernel_layout: str = kernel_axes,
        out_layout: str | None = None,
        out_dtype: DType | None = None,
    ) -> Tensor:
        """A convolution of the data with zeros between its elements."""
        require(groups > 0, "groups must be positive")
        kernel_order = AxisOrder("kernel_layout", kernel_layout, kernel_axes)
        data_order = AxisOrder("data_layout", data_layout, data_axes)
        _, _, *kernel = kernel_order.logical_shape(weight)
        given = Window(data, data_order, kernel, strides, padding, dilation)
        filters = _transposed_filters(weight, kernel_order, groups)
        output_padding = per_axis("output_padding", output_padding, rank, least=0)
        widths = _transposed_padding(given, output_padding)
        window = Window(_spread(given), data_order, kernel, strides=(1,), padding=widths, dilation=dilation)
        out_order = AxisOrder("out_layout", out_layout or data_layout, data_axes)
        dtype = out_dtype or holding("numbers", data, weight)
        return _convolve(window, filters, out_order, dtype)

    operator(f"nn.conv{rank}d_transpose")(definition)


for _spatial_axes in SPATIAL_AXES:
    _declare_convolution(_spatial_axes)
    _declare_transposed_convolution(_spatial_axes)
