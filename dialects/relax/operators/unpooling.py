"""Operators that lead from windows back to the places of an image. Channels are first."""

from __future__ import annotations

from collections.abc import Sequence

from xtir.dialects.index import ZERO, Expr, const
from xtir.dialects.index.expr import product
from xtir.dialects.relax import sizes
from xtir.dialects.relax.operator import operator
from xtir.dialects.relax.operators.axis_order import AxisOrder
from xtir.dialects.relax.operators.layout import flattened_index
from xtir.dialects.relax.operators.windows import SPATIAL_AXES, Window, per_axis
from xtir.dialects.relax.stages import (
    Dims,
    F,
    Ints,
    Tensor,
    Value,
    cast,
    compute,
    has_rank,
    has_shape,
    holding,
    reduction,
    require,
    where,
)
from xtir.dialects.support.dtypes import INT64


def _window(data: Tensor, kernel: Sequence[Expr], strides: Ints, padding: Dims, dilation: Ints) -> Window:
    require(1 <= len(kernel) <= len(SPATIAL_AXES), "a window must have 1, 2 or 3 axes")
    layout = f"NC{SPATIAL_AXES[len(kernel) - 1]}"
    return Window(data, AxisOrder("layout", layout, layout), kernel, strides, padding, dilation)


@operator("nn.")
def max_pool_indices(
    data: Tensor,
    pooled: Tensor,
    pool_size: Ints,
    strides: Ints = (1,),
    padding: Dims = (ZERO,),
    dilation: Ints = (1,),
    ceil_mode: bool = False,
) -> Tensor:
    """For each maximum in `pooled`, its first place in its window, as an index into all of `data`."""
    holding("numbers", data, pooled)
    kernel = [const(size) for size in per_axis("pool_size", pool_size, len(pool_size))]
    window = _window(data, kernel, strides, padding, dilation)
    shape = [window.batch, window.channels, *window.counts(ceil_mode)]
    has_shape(pooled, shape)
    beyond = cast(sizes.BEYOND, INT64)

    def candidate(i: Dims, taps: Dims) -> Value:
        place = window.indices(i[0], i[1], i[2:], taps)
        is_inside: list[Expr] = []
        for number, axis in enumerate(window.axes, 2):
            place[number] -= axis.padding_before
            is_inside += [place[number], axis.size - 1 - place[number]]
        is_maximum = F.EQ(data[place], pooled[i]) | F.isnan(data[place])
        return where(is_inside, F.Select(is_maximum, flattened_index(place, data.shape), beyond), beyond)

    return reduction("indices", "min", shape, kernel, INT64, candidate)


@operator("nn.")
def col2im(
    data: Tensor,
    output_size: Dims,
    kernel_size: Dims,
    strides: Ints = (1,),
    padding: Dims = (ZERO,),
    dilation: Ints = (1,),
) -> Tensor:
    """Sums windows into an image. `data` is of (batch, channels times taps, windows)."""
    dtype = holding("numbers", data)
    has_rank(data, 3)
    require(len(output_size) == len(kernel_size), "output_size and kernel_size must have one length")
    require(not any(sizes.holds(-size) for size in kernel_size), "kernel_size must be at least 1")
    tap_count = product(kernel_size)
    image = compute(
        "the image", [data.shape[0], data.shape[1] // tap_count, *output_size], dtype, lambda *_: 0
    )
    window = _window(image, kernel_size, strides, padding, dilation)
    counts = window.counts()
    has_shape(data, [window.batch, window.channels * tap_count, product(counts)])

    def contribution(i: Dims, taps: Dims) -> Value:
        positions: list[Expr] = []
        is_in_window: list[Expr] = []
        for axis, index, tap, count in zip(window.axes, i[2:], taps, counts):
            start = index + axis.padding_before - tap * axis.dilation
            positions.append(start // axis.stride)
            is_in_window += [start, -(start % axis.stride), count - 1 - positions[-1]]
        row = i[1] * tap_count + flattened_index(taps, kernel_size)
        return where(is_in_window, data[i[0], row, flattened_index(positions, counts)], cast(0, dtype))

    return reduction("col2im", "sum", image.shape, kernel_size, dtype, contribution)
