"""Converts convolutions and pools."""

from __future__ import annotations

from collections.abc import Sequence
from typing import TypedDict

from xtir.dialects.index import ZERO, Expr, const, maximum
from xtir.dialects.index.expr import product
from xtir.importers.onnx.converters.precision import in_float32
from xtir.importers.onnx.node import Node, Size, Value, converts, shape, unsupported
from xtir.script.ir_builder import relax as R

# Relax's operators, by the number of spatial axes.
_CONVOLUTIONS = {1: R.nn.conv1d, 2: R.nn.conv2d, 3: R.nn.conv3d}
_TRANSPOSED_CONVOLUTIONS = {1: R.nn.conv1d_transpose, 2: R.nn.conv2d_transpose, 3: R.nn.conv3d_transpose}
_MAX_POOLS = {1: R.nn.max_pool1d, 2: R.nn.max_pool2d, 3: R.nn.max_pool3d}
_AVERAGE_POOLS = {1: R.nn.avg_pool1d, 2: R.nn.avg_pool2d, 3: R.nn.avg_pool3d}
_SUM_POOLS = {1: R.nn.sum_pool1d, 2: R.nn.sum_pool2d, 3: R.nn.sum_pool3d}

_GLOBAL_POOLS = {"GlobalAveragePool": R.mean, "GlobalMaxPool": R.max}
_PADS_TO_SAME = {"NOTSET": False, "": False, "VALID": False, "SAME_UPPER": True, "SAME_LOWER": True}
"""Whether each value of `auto_pad` asks for padding to be computed."""


class _Window(TypedDict):
    """The options that Relax's convolutions and pools share."""

    strides: Sequence[int]
    padding: Sequence[Size]
    dilation: Sequence[int]


def _spatial_rank(node: Node) -> int:
    rank = node.x.ty.ndim - 2
    if rank not in (1, 2, 3):
        raise unsupported(f"a window over {rank} axes")
    return rank


def _spatial_shape(x: Value) -> list[Expr]:
    return shape(x)[2:]


def _spans(node: Node, kernel: Sequence[Size]) -> list[Expr]:
    """How many elements the dilated kernel reaches across, on each axis."""
    dilations = node.attr("dilations", [1] * len(kernel))
    return [(const(extent) - 1) * dilation + 1 for extent, dilation in zip(kernel, dilations)]


def _halved(node: Node, totals: Sequence[Expr]) -> tuple[list[Expr], list[Expr]]:
    """The padding before and after the axes. `auto_pad` says which side gets the odd element."""
    smaller = [total // 2 for total in totals]
    larger = [total - total // 2 for total in totals]
    if node.attr("auto_pad", "NOTSET") == "SAME_UPPER":
        return smaller, larger
    return larger, smaller


def _same_padding(node: Node, kernel: Sequence[Size], strides: Sequence[int]) -> list[Expr]:
    """The padding with which each extent of the result is the input's over the stride, rounded up."""
    totals: list[Expr] = []
    for extent, stride, span in zip(_spatial_shape(node.x), strides, _spans(node, kernel)):
        after_last_start = (extent - 1) % stride
        totals.append(maximum(span - 1 - after_last_start, ZERO))
    before, after = _halved(node, totals)
    return before + after


def window_options(node: Node, kernel: Sequence[Size]) -> _Window:
    rank = _spatial_rank(node)
    strides = node.attr("strides", [1] * rank)
    if node.choice("auto_pad", "NOTSET", _PADS_TO_SAME):
        padding = _same_padding(node, kernel, strides)
    elif node.attr("auto_pad", "NOTSET") == "VALID":
        padding = [0] * rank
    else:
        padding = node.attr("pads", [0] * rank)
    return _Window(strides=strides, padding=padding, dilation=node.attr("dilations", [1] * rank))


def _with_trailing_axes(vector: Value, count: int) -> Value:
    """A vector, or a scalar, with `count` axes of extent 1 after its own."""
    return R.reshape(vector, [-1] + [1] * count)


def with_bias(node: Node, result: Value, number: int = 2) -> Value:
    if not node.has_input(number):
        return result
    return result + _with_trailing_axes(node[number], _spatial_rank(node))


def _convolve(node: Node, x: Value, weight: Value) -> Value:
    convolution = _CONVOLUTIONS[_spatial_rank(node)]
    window = window_options(node, _spatial_shape(weight))
    return convolution(x, weight, **window, groups=node.attr("group", 1))


@converts("Conv")
def _convolution(node: Node) -> Value:
    return with_bias(node, _convolve(node, node.x, node[1]))


@converts("ConvInteger")
def _integer_convolution(node: Node) -> Value:
    x = node.x.astype("int32")
    weight = node[1].astype("int32")
    if node.has_input(2):
        x_zero_point = node[2]
        x = x - x_zero_point.astype("int32")
    if node.has_input(3):
        weight_zero_point = _with_trailing_axes(node[3], _spatial_rank(node) + 1)
        weight = weight - weight_zero_point.astype("int32")
    return _convolve(node, x, weight)


def _requested_extents(node: Node, strides: Sequence[int]) -> Sequence[Size] | None:
    """The spatial shape of a ConvTranspose's result, if its attributes give that in place of the padding."""
    output_shape = node.attr("output_shape", None)
    if output_shape is not None:
        return output_shape[-_spatial_rank(node) :]
    if node.choice("auto_pad", "NOTSET", _PADS_TO_SAME):
        return [extent * stride for extent, stride in zip(_spatial_shape(node.x), strides)]
    return None


def _transposed_padding(
    node: Node, strides: Sequence[int], output_padding: Sequence[int], requested_extents: Sequence[Size]
) -> list[Expr]:
    """The padding that crops a ConvTranspose's result as requested. A shortfall is made up at the end."""
    spans = _spans(node, _spatial_shape(node[1]))
    axes = zip(_spatial_shape(node.x), strides, output_padding, spans, requested_extents)
    excesses: list[Expr] = []
    shortfalls: list[Expr] = []
    for extent, stride, extra, span, requested in axes:
        uncropped = (extent - 1) * stride + extra + span
        excesses.append(maximum(uncropped - requested, ZERO))
        shortfalls.append(maximum(-(uncropped - requested), ZERO))
    before, after = _halved(node, excesses)
    return before + [width - shortfall for width, shortfall in zip(after, shortfalls)]


@converts("ConvTranspose")
def _transposed_convolution(node: Node) -> Value:
    rank = _spatial_rank(node)
    weight = node[1]
    window = window_options(node, _spatial_shape(weight))
    output_padding = node.attr("output_padding", [0] * rank)
    requested_extents = _requested_extents(node, window["strides"])
    if requested_extents is not None:
        window["padding"] = _transposed_padding(node, window["strides"], output_padding, requested_extents)
    convolution = _TRANSPOSED_CONVOLUTIONS[rank]
    groups = node.attr("group", 1)
    result = convolution(node.x, weight, **window, output_padding=output_padding, groups=groups)
    return with_bias(node, result)


def _ceil_mode(node: Node) -> int:
    """The attribute `ceil_mode`, which counts only with explicit padding."""
    has_explicit_padding = node.attr("auto_pad", "NOTSET") in ("NOTSET", "")
    return node.attr("ceil_mode", 0) and has_explicit_padding


def _in_column_major(indices: Value, x: Value) -> Value:
    """Indices into all of `x`, for a copy in which the spatial axes are reversed."""
    places = R.reshape(R.arange(product(shape(x))), [*shape(x)[:2], *reversed(_spatial_shape(x))], True)
    turned = R.permute_dims(places, [0, 1, *reversed(range(2, x.ty.ndim))])
    return R.take(R.flatten(turned), indices)


@converts("MaxPool")
def _max_pool(node: Node) -> Value | list[Value]:
    kernel = node.attr("kernel_shape")
    pool = _MAX_POOLS[_spatial_rank(node)]
    options = {**window_options(node, kernel), "ceil_mode": _ceil_mode(node)}
    pooled = pool(node.x, kernel, **options)
    if not node.has_output(1):
        return pooled
    indices = R.nn.max_pool_indices(node.x, pooled, kernel, **options)
    return [pooled, _in_column_major(indices, node.x) if node.attr("storage_order", 0) else indices]


def _unpooled_shape(node: Node) -> list[Size]:
    if node.has_input(2):
        return node.extents(2, "output_shape")
    kernel = node.attr("kernel_shape")
    rank = len(kernel)
    pads = node.attr("pads", [0] * 2 * rank)
    strides = node.attr("strides", [1] * rank)
    axes = zip(_spatial_shape(node.x), strides, kernel, pads[:rank], pads[rank:], strict=True)
    extents = [(count - 1) * stride + span - before - after for count, stride, span, before, after in axes]
    return [*shape(node.x)[:2], *extents]


@converts("MaxUnpool")
def _max_unpool(node: Node) -> Value:
    result_shape = _unpooled_shape(node)
    zeros = R.zeros([product(list(map(const, result_shape)))], node.x.ty.dtype)
    return R.reshape(R.scatter_elements(zeros, R.flatten(node[1]), R.flatten(node.x)), result_shape, True)


@converts("Col2Im")
def _columns_to_image(node: Node) -> Value:
    block = node.extents(2, "block_shape")
    strides, pads, dilations = node.attr("strides", 1), node.attr("pads", 0), node.attr("dilations", 1)
    return R.nn.col2im(node.x, node.extents(1, "image_shape"), block, strides, pads, dilations)


def _power(x: Value, exponent: float) -> Value:
    """Of numbers that are not negative."""
    if exponent == 1:
        return x
    if exponent in (2, 0.5):
        return R.square(x) if exponent == 2 else R.sqrt(x)
    return R.power(x, exponent)


@converts("LpPool")
@in_float32
def _lp_pool(node: Node) -> Value:
    kernel, p = node.attr("kernel_shape"), node.attr("p", 2)
    pool = _SUM_POOLS[_spatial_rank(node)]
    sums = pool(_power(R.abs(node.x), p), kernel, **window_options(node, kernel), ceil_mode=_ceil_mode(node))
    return _power(sums, 1 / p)


@converts("GlobalLpPool")
@in_float32
def _global_lp_pool(node: Node) -> Value:
    p = node.attr("p", 2)
    return _power(R.sum(_power(R.abs(node.x), p), list(range(2, node.x.ty.ndim)), keepdims=True), 1 / p)


@converts("AveragePool")
def _average_pool(node: Node) -> Value:
    kernel = node.attr("kernel_shape")
    pool = _AVERAGE_POOLS[_spatial_rank(node)]
    return pool(
        node.x,
        kernel,
        **window_options(node, kernel),
        ceil_mode=_ceil_mode(node),
        count_include_pad=node.attr("count_include_pad", 0),
    )


@converts(*_GLOBAL_POOLS)
def _global_pool(node: Node) -> Value:
    spatial_axes = list(range(2, node.x.ty.ndim))
    return _GLOBAL_POOLS[node.op_type](node.x, spatial_axes, keepdims=True)
