"""Converts the operators that quantize and dequantize tensors."""

from __future__ import annotations

from xtir.importers.onnx.node import Node, Value, converts, shape, unsupported
from xtir.script.ir_builder import relax as R


def _broadcastable(node: Node, parameter: Value) -> Value:
    """A scale or a zero point, per block, per tensor or per axis, in a shape that broadcasts to the input."""
    input_shape = shape(node.x)
    block_size = node.attr("block_size", 0)
    if block_size:
        axis = node.axis(1)
        whole_blocks = R.repeat(parameter, block_size, axis)
        return R.strided_slice(whole_blocks, [axis], [0], [input_shape[axis]])

    parameter_shape = shape(parameter)
    if all(extent == 1 for extent in parameter_shape):
        return R.reshape(parameter, [])
    later_axes = len(input_shape) - node.axis(1) - 1
    return R.reshape(parameter, parameter_shape + [1] * later_axes)


def _quantized(x: Value, scale: Value, zero_point: Value) -> Value:
    """`x` in the type of the zero point. The cast to that type saturates."""
    steps = R.round(x / scale).astype("float32")
    shifted = steps + zero_point.astype("float32")
    return shifted.astype(zero_point.ty.dtype)


@converts("QuantizeLinear")
def _quantize(node: Node) -> Value:
    if node.has_input(2):
        zero_point = node[2]
    else:
        zero_point = R.const(0, node.dtype("output_dtype", "uint8"))
    if node.attr("precision", 0):
        raise unsupported("the attribute precision")

    scale = _broadcastable(node, node[1])
    x = node.x.astype(scale.ty.dtype)
    if node.has_input(2):
        zero_point = _broadcastable(node, zero_point)
    return _quantized(x, scale, zero_point)


@converts("DequantizeLinear")
def _dequantize(node: Node) -> Value:
    steps = node.x.astype("int32")
    if node.has_input(2):
        steps = steps - _broadcastable(node, node[2]).astype("int32")
    dtype = node.dtype("output_dtype", node[1].ty.dtype)
    result = steps.astype("float32") * _broadcastable(node, node[1]).astype("float32")
    return result.astype(dtype)


@converts("DynamicQuantizeLinear")
def _quantize_by_range(node: Node) -> list[Value]:
    """The range of the input, extended to include zero, is mapped to that of a uint8."""
    low = R.minimum(R.min(node.x), 0)
    high = R.maximum(R.max(node.x), 0)
    scale = R.where(R.equal(low, high), 1, (high - low) / 255)
    zero_point = R.round(-low / scale).astype("uint8")
    return [_quantized(node.x, scale, zero_point), scale, zero_point]
