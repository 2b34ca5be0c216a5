"""The window that a convolution or a pool slides over one, two or three axes."""

from __future__ import annotations

from collections.abc import Sequence
from typing import NamedTuple

from xtir.dialects.index import ZERO, Expr, maximum, minimum
from xtir.dialects.relax import sizes
from xtir.dialects.relax.operators.axis_order import AxisOrder
from xtir.dialects.relax.operators.layout import padded
from xtir.dialects.relax.stages import Dims, Ints, Tensor, require

SPATIAL_AXES = ("W", "HW", "DHW")
"""Their letters in a layout, for each rank."""


def per_axis(option: str, values: Ints, rank: int, least: int = 1) -> Ints:
    """An option that has a value for each axis, or one for all of them."""
    require(len(values) in (1, rank), f"{option} needs 1 or {rank} values, not {len(values)}")
    require(min(values) >= least, f"{option} must be at least {least}")
    if len(values) == 1:
        return values * rank
    return values


class WindowAxis(NamedTuple):
    """How a window moves along one axis of the data."""

    size: Expr
    """The extent of the data, without its padding."""
    kernel: Expr
    stride: int
    dilation: int
    padding_before: Expr
    padding_after: Expr

    @property
    def span(self) -> Expr:
        """The extent that the window covers, with the gaps of its dilation."""
        return (self.kernel - 1) * self.dilation + 1

    def last_position(self, ceil_mode: bool) -> Expr:
        """With `ceil_mode` the last window may overhang, but not start in the padding."""
        room = self.padding_before + self.size + self.padding_after - self.span
        if not ceil_mode:
            return room // self.stride
        last_in_data = (self.padding_before + self.size - 1) // self.stride
        return minimum(room.ceildiv(self.stride), last_in_data)

    def overhang(self, count: Expr) -> Expr:
        """How far the last of `count` windows reaches beyond the data."""
        end = (count - 1) * self.stride + self.span - self.padding_before
        return sizes.simplified(maximum(end - self.size, ZERO))


class Window:
    """How a window of extents `kernel` moves over `data`."""

    def __init__(
        self,
        data: Tensor,
        order: AxisOrder,
        kernel: Sequence[Expr],
        strides: Ints,
        padding: Dims,
        dilation: Ints,
    ) -> None:
        self.data = data
        self.order = order
        self.batch, self.channels, *extents = order.logical_shape(data)
        rank = len(kernel)
        strides = per_axis("strides", strides, rank)
        dilation = per_axis("dilation", dilation, rank)
        require(len(padding) in (1, rank, 2 * rank), f"padding needs 1, {rank} or {2 * rank} values")
        # Repeated until it has the widths before all axes, and then those after.
        widths = padding * (2 * rank // len(padding))
        self.axes: list[WindowAxis] = []
        for axis, size in enumerate(extents):
            before = widths[axis]
            after = widths[rank + axis]
            self.axes.append(WindowAxis(size, kernel[axis], strides[axis], dilation[axis], before, after))

    def counts(self, ceil_mode: bool = False) -> list[Expr]:
        """How often the window fits along each axis."""
        counts: list[Expr] = []
        for axis in self.axes:
            last = axis.last_position(ceil_mode)
            never_fits = sizes.holds(-last - 1)
            require(not never_fits, f"{self.data} is smaller than the window")
            counts.append(sizes.simplified(last + 1))
        return counts

    def padded_data(self, counts: Sequence[Expr], value: float, ceil_mode: bool = False) -> Tensor:
        """The data, with its padding and what an overhanging window needs."""
        widths = [(ZERO, ZERO), (ZERO, ZERO)]
        for axis, count in zip(self.axes, counts):
            if ceil_mode:
                widths.append((axis.padding_before, axis.overhang(count)))
            else:
                widths.append((axis.padding_before, axis.padding_after))
        return padded(self.data, self.order.stored_padding(widths), value)

    def indices(
        self, sample: Expr, channel: Expr, positions: Sequence[Expr], taps: Sequence[Expr]
    ) -> list[Expr]:
        """Where the padded data has the element at `taps` in the window at `positions`."""
        logical = [sample, channel]
        for axis, position, tap in zip(self.axes, positions, taps):
            logical.append(position * axis.stride + tap * axis.dilation)
        return self.order.stored_indices(logical)
