"""Converts convolutions and their gradients."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

from xtir.dialects.relax.stages import replaced
from xtir.importers.common.shapes import shape
from xtir.importers.torch.call import Call, Size, Value, converts
from xtir.importers.torch.tensors import (
    along,
    cast,
    per_axis,
    permute,
    reshape,
)
from xtir.script.ir_builder import relax as R


class _Geometry(NamedTuple):
    strides: Sequence[int]
    padding: Sequence[Size]
    dilation: Sequence[int]
    groups: int

    @staticmethod
    def of(weight: Value, strides: Any, padding: Any, dilation: Any, groups: int) -> _Geometry:
        rank = weight.ty.ndim - 2
        return _Geometry(per_axis(strides, rank), per_axis(padding, rank), per_axis(dilation, rank), groups)

    def exact_padding(self, image: Value, windows: Value, weight: Value) -> list[Size]:
        """The widths before and after each axis, with which the last window ends where the padding does."""
        after: list[Size] = []
        for axis, before in enumerate(self.padding):
            size, count, taps = (shape(x)[axis + 2] for x in (image, windows, weight))
            after.append(
                (count - 1) * self.strides[axis] + (taps - 1) * self.dilation[axis] + 1 - size - before
            )
        return [*self.padding, *after]


def _operator(weight: Value, is_transposed: bool) -> Callable[..., Value]:
    return getattr(R.nn, f"conv{weight.ty.ndim - 2}d{'_transpose' if is_transposed else ''}")


@converts("convolution")
def _convolution(
    call: Call,
    x: Value,
    weight: Value,
    bias: Value | None,
    strides: Any,
    padding: Any,
    dilation: Any,
    is_transposed: bool,
    output_padding: Any,
    groups: int,
) -> Value:
    options = _Geometry.of(weight, strides, padding, dilation, groups)._asdict()
    if is_transposed:
        options["output_padding"] = output_padding
    result = _operator(weight, is_transposed)(x, weight, **options)
    return result if bias is None else result + along(cast(bias, call.dtype), 1, x.ty.ndim)


def _weight_gradient(image: Value, windows: Value, padding: Sequence[Size], geometry: _Geometry) -> Value:
    """A convolution over the batch, with `windows` as its filters, and the strides as their dilation."""
    batch, channels, *extents = shape(image)
    groups = geometry.groups
    spatial = range(2, image.ty.ndim)
    grouped = reshape(image, [batch, groups, channels // groups, *extents])
    by_channel = permute(grouped, [2, 1, 0, *(axis + 1 for axis in spatial)])
    data = reshape(by_channel, [channels // groups, groups * batch, *extents])
    filters = permute(windows, [1, 0, *spatial])
    sums = _operator(filters, False)(data, filters, geometry.dilation, padding, geometry.strides, groups)
    return permute(sums, [1, 0, *spatial])


@converts("convolution_backward")
def _convolution_backward(
    call: Call,
    gradient: Value,
    x: Value,
    weight: Value,
    bias_shape: Any,
    strides: Any,
    padding: Any,
    dilation: Any,
    is_transposed: bool,
    output_padding: Any,
    groups: int,
    wanted: Sequence[bool],
) -> list[Value | None]:
    geometry = _Geometry.of(weight, strides, padding, dilation, groups)
    image, windows = (gradient, x) if is_transposed else (x, gradient)
    widths = geometry.exact_padding(image, windows, weight)
    results: list[Value | None] = [None, None, None]
    if wanted[0]:
        options = geometry._replace(padding=widths)._asdict()
        results[0] = _operator(weight, not is_transposed)(gradient, weight, **options)
    if wanted[1]:
        results[1] = _weight_gradient(image, windows, widths, geometry)
    if wanted[2]:
        results[2] = R.sum(gradient, replaced(range(gradient.ty.ndim), 1))
    return results


@converts("col2im")
def _col2im(
    call: Call, x: Value, extents: Any, kernel: Any, dilation: Any, padding: Any, strides: Any
) -> Value:
    batched = x if x.ty.ndim == 3 else R.expand_dims(x, 0)
    image = R.nn.col2im(batched, per_axis(extents, 2), per_axis(kernel, 2), strides, padding, dilation)
    return image if x.ty.ndim == 3 else R.squeeze(image, 0)
