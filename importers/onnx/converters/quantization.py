"""Converts the operators that quantize and dequantize tensors."""

from __future__ import annotations

import numpy as np

from xtir.dialects.relax import encodings, sizes
from xtir.dialects.support import dtypes
from xtir.dialects.support.errors import XtirError
from xtir.importers.common.shapes import expect
from xtir.importers.onnx.converters.precision import holds_integers
from xtir.importers.onnx.node import Node, Value, converts, shape
from xtir.script.ir_builder import relax as R
from xtir.script.ir_builder.relax.expr import Constant

_FEWEST_PACKED = 1 << 14
"""A constant of 2 or 4 bits with more elements than this is packed. A smaller one is decoded at once."""


def by_blocks(parameter: Value, x: Value, axis: int, block_size: int) -> Value:
    """A scale or a zero point for each block of `x` along `axis`, as one for each element."""
    length = shape(x)[axis]
    blocks = shape(parameter)[axis]
    message = f"{sizes.show(blocks)} blocks of {block_size} do not fit an axis of {sizes.show(length)}"
    expect(blocks * block_size - length, message)
    expect(length - (blocks - 1) * block_size - 1, message)
    whole_blocks = R.repeat(parameter, block_size, axis)
    if shape(whole_blocks)[axis] == length:
        return whole_blocks
    return R.strided_slice(whole_blocks, [axis], [0], [length], assume_inbound=True)


def is_per_tensor(parameter: Value) -> bool:
    return all(extent == 1 for extent in shape(parameter))


def along(parameter: Value, later_axes: int) -> Value:
    """A scale or a zero point for the whole tensor, or for an axis that has `later_axes` after it."""
    if is_per_tensor(parameter):
        return R.reshape(parameter, [])
    return R.reshape(parameter, shape(parameter) + [1] * later_axes)


def _broadcastable(node: Node, number: int) -> Value | None:
    """A scale or a zero point, per block, per tensor or per axis, in a shape that broadcasts to the input."""
    parameter = node.optional(number)
    if parameter is None:
        return None
    if is_per_tensor(parameter):
        return R.reshape(parameter, [])
    block_size = node.attr("block_size", 0)
    if block_size:
        return by_blocks(parameter, node.x, node.axis(1), block_size)
    return along(parameter, node.x.ty.ndim - node.axis(1) - 1)


def rounded(steps: Value, zero_point: Value | None, dtype: str, saturate: bool = True) -> Value:
    """A number of steps of the scale, moved by the zero point, in the quantized type. Integers saturate."""
    is_whole = holds_integers(dtype)
    if is_whole:
        steps = R.round(steps)
    steps = steps.astype("float32")
    if zero_point is not None:
        steps = steps + zero_point.astype("float32")
    if dtype in dtypes.STORED:
        return R.narrow(steps, dtype, saturate or is_whole)
    return steps.astype(dtype)


def centered(x: Value, zero_point: Value | None) -> Value:
    """`x - zero_point`, exactly: in int32, or in float32 if either holds floats."""
    given = [x] if zero_point is None else [x, zero_point]
    dtype = "int32" if all(holds_integers(value.ty.dtype) for value in given) else "float32"
    if zero_point is None:
        return x.astype(dtype)
    return x.astype(dtype) - zero_point.astype(dtype)


def dequantized(x: Value, scale: Value, zero_point: Value | None) -> Value:
    """In float32."""
    return centered(x, zero_point).astype("float32") * scale.astype("float32")


def packed(x: Value, axis: int) -> Value | None:
    """The bytes that hold a large constant of 2- or 4-bit integers, with neighbours along `axis` together."""
    dtype = dtypes.of_tensors(x.ty.dtype)
    if not (isinstance(x, Constant) and dtype.is_stored and holds_integers(dtype.name)):
        return None
    if x.data.size <= _FEWEST_PACKED:
        return None
    count = 8 // dtype.bits
    codes = np.moveaxis(x.data.view("uint8") & (1 << dtype.bits) - 1, axis, 0)
    result = np.zeros_like(codes[::count])
    for place in range(count):
        part = codes[place::count]
        result[: len(part)] |= part << place * dtype.bits
    return R.const(np.moveaxis(result, 0, axis))


def unpacked(data: Value, like: Value, axis: int) -> Value:
    """The integers in `data`, which is what `packed` gave for `like`, or parts of that along other axes."""
    dtype = dtypes.of_tensors(like.ty.dtype)
    lowest, _ = encodings.integer_limits(dtype)
    return R.unpack_bits(data, dtype.bits, shape(like)[axis], axis, signed=lowest < 0)


def _summed_axis(node: Node) -> int:
    """The axis of a weight that a product is likely to sum over: that of its blocks, and not its channels."""
    if node.attr("block_size", 0):
        return node.axis(1)
    has_channels_first = not is_per_tensor(node[1]) and node.axis(1) == 0
    return 1 if has_channels_first and node.x.ty.ndim > 1 else 0


@converts("QuantizeLinear", "com.microsoft.QuantizeLinear")
def _quantize(node: Node) -> Value:
    zero_point = _broadcastable(node, 2)
    dtype = node.dtype("output_dtype", "uint8" if zero_point is None else zero_point.ty.dtype)
    if zero_point is not None and zero_point.ty.dtype != dtype:
        raise XtirError(f"output_dtype is {dtype}, but the zero point is {zero_point.ty.dtype}")
    scale = _broadcastable(node, 1)
    assert scale is not None
    is_computed_with = dtypes.of_tensors(scale.ty.dtype).is_float
    precision = node.dtype("precision", scale.ty.dtype if is_computed_with else "float32")
    steps = node.x.astype(precision) / scale.astype(precision)
    return rounded(steps.astype(precision), zero_point, dtype, bool(node.attr("saturate", 1)))


@converts("DequantizeLinear", "com.microsoft.DequantizeLinear")
def _dequantize(node: Node) -> Value:
    x = node.x
    axis = _summed_axis(node) - x.ty.ndim
    data = packed(x, axis)
    if data is not None:
        x = unpacked(data, x, axis)
    scale = _broadcastable(node, 1)
    assert scale is not None
    dtype = node.dtype("output_dtype", "float32" if scale.ty.dtype in dtypes.STORED else scale.ty.dtype)
    return dequantized(x, scale, _broadcastable(node, 2)).astype(dtype)


def quantized_by_range(x: Value) -> list[Value]:
    """The bytes, the scale and the zero point that map the range of `x`, with zero, to that of a uint8."""
    low = R.minimum(R.min(x), 0)
    high = R.maximum(R.max(x), 0)
    scale = R.where(R.equal(low, high), 1, (high - low) / 255)
    zero_point = R.round(-low / scale).astype("uint8")
    return [rounded(x / scale, zero_point, "uint8"), scale, zero_point]


@converts("DynamicQuantizeLinear")
def _dynamic_quantize(node: Node) -> list[Value]:
    return quantized_by_range(node.x)
