"""Converts the operators that compute on quantized tensors: the products, and the QLinear family."""

from __future__ import annotations

from dataclasses import replace

from xtir.importers.onnx.converters.contributed import (
    WINDOW,
    channels_first,
    channels_last,
    contributed,
    standard,
    with_bias,
)
from xtir.importers.onnx.converters.precision import as_result
from xtir.importers.onnx.converters.products import by_row, integer_product
from xtir.importers.onnx.converters.quantization import along, dequantized, quantized_by_range, rounded
from xtir.importers.onnx.node import Node, Value, converts
from xtir.script.ir_builder import relax as R
from xtir.script.ir_builder.relax.expr import Constant


def _scale(node: Node, number: int) -> Value:
    return along(node[number], 0).astype("float32")


def _zero_point(node: Node, number: int) -> Value | None:
    return along(node[number], 0) if node.has_input(number) else None


def _in_floats(node: Node, number: int) -> Value:
    """An input, whose scale and zero point are the next two."""
    return dequantized(node[number], _scale(node, number + 1), _zero_point(node, number + 2))


def _output(node: Node, steps: Value, zero_point: int, like: Value) -> Value:
    """A number of steps in the type of the input `zero_point`, or else in that of `like`."""
    dtype = node[zero_point].ty.dtype if node.has_input(zero_point) else like.ty.dtype
    return rounded(steps, _zero_point(node, zero_point), dtype)


def _requantized(node: Node, x: Value, scale: int, like: Value) -> Value:
    """`x` by the input `scale`, and the zero point after that."""
    return _output(node, x / _scale(node, scale), scale + 1, like)


def _product_scale(a: Value, a_scale: Value, b_scale: Value) -> Value:
    return by_row(a_scale, a).astype("float32") * along(b_scale, 0).astype("float32")


def scaled_product(
    a: Value, a_scale: Value, a_zero_point: Value | None, b: Value, b_scale: Value, b_zero_point: Value | None
) -> Value:
    """The product of two quantized matrices, in float32."""
    product = integer_product(a, a_zero_point, b, b_zero_point)
    return product.astype("float32") * _product_scale(a, a_scale, b_scale)


@converts("QLinearMatMul")
def _quantized_matmul(node: Node) -> Value:
    product = integer_product(node[0], node[2], node[3], node[5])
    factor = _product_scale(node[0], node[1], node[4]) / _scale(node, 6)
    return _output(node, product.astype("float32") * factor, 7, node.x)


@contributed("MatMulIntegerToFloat", inputs=range(7))
def _integer_matmul_to_float(node: Node) -> Value:
    product = scaled_product(node[0], node[2], node.optional(4), node[1], node[3], node.optional(5))
    return with_bias(as_result(product, node[2].ty.dtype), node.optional(6))


@contributed("DynamicQuantizeMatMul", inputs=range(5))
def _dynamically_quantized_matmul(node: Node) -> Value:
    a, a_scale, a_zero_point = quantized_by_range(node.x)
    product = scaled_product(a, a_scale, a_zero_point, node[1], node[2], node.optional(3))
    return with_bias(product, node.optional(4))


@contributed("QGemm", attributes="alpha transA transB", inputs=range(9))
def _quantized_gemm(node: Node) -> Value:
    """The result is a float32 if it has no scale."""
    a = R.permute_dims(node[0]) if node.attr("transA", 0) else node[0]
    b = node[3]
    if node.attr("transB", 0):
        # Zero points are factored out of a product with a constant, but not with the transpose of one.
        b = R.const(b.data.T) if isinstance(b, Constant) else R.permute_dims(b)
    total = with_bias(integer_product(a, node.optional(2), b, node.optional(5)), node.optional(6))
    factor = _product_scale(a, node[1], node[4]) * node.attr("alpha", 1.0)
    if not node.has_input(7):
        return total.astype("float32") * factor
    return _output(node, total.astype("float32") * (factor / _scale(node, 7)), 8, node.x)


def _first(node: Node, x: Value) -> Value:
    """`x` with its channels first."""
    return channels_first(x) if node.attr("channels_last", 0) else x


def _as_given(node: Node, x: Value) -> Value:
    """Undoes `_first`."""
    return channels_last(x) if node.attr("channels_last", 0) else x


@converts("QLinearConv")
@contributed("QLinearConv", attributes=f"{WINDOW} group channels_last", inputs=range(9))
def _quantized_convolution(node: Node) -> Value:
    spatial_axes = node.x.ty.ndim - 2
    total = standard(node, "ConvInteger", [_first(node, node.x), node[3], node[2], node[5]])
    if node.has_input(8):
        total = total + along(node[8], spatial_axes)
    factor = _scale(node, 1) * along(node[4], spatial_axes) / _scale(node, 6)
    return _as_given(node, _output(node, total.astype("float32") * factor, 7, node.x))


@contributed("NhwcMaxPool", attributes=f"{WINDOW} ceil_mode", inputs=range(1))
def _max_pool_with_channels_last(node: Node) -> Value:
    return channels_last(standard(node, "MaxPool", [channels_first(node.x)]))


@contributed("QLinearAdd", "QLinearMul", inputs=range(8))
def _binary(node: Node) -> Value:
    result = standard(node, node.op_type.removeprefix("QLinear"), [_in_floats(node, 0), _in_floats(node, 3)])
    return _requantized(node, result, 6, node.x)


@contributed("QLinearSigmoid", inputs=range(5))
@contributed("QLinearLeakyRelu", attributes="alpha", inputs=range(5))
@contributed("QLinearReduceMean", attributes="axes keepdims", inputs=range(5))
@contributed("QLinearSoftmax", attributes="axis opset", inputs=range(5))
@contributed("QLinearGlobalAveragePool", attributes="channels_last", inputs=range(5))
@contributed(
    "QLinearAveragePool", attributes=f"{WINDOW} ceil_mode count_include_pad channels_last", inputs=range(5)
)
def _unary(node: Node) -> Value:
    in_own_opset = replace(node, opset=node.attr("opset", node.opset))
    x = _first(node, _in_floats(node, 0))
    result = standard(in_own_opset, node.op_type.removeprefix("QLinear"), [x], axis=node.attr("axis", -1))
    return _as_given(node, _requantized(node, result, 3, node.x))


@contributed("QLinearConcat", attributes="axis")
def _concat(node: Node) -> Value:
    parts = [_in_floats(node, number) for number in range(2, len(node.inputs), 3)]
    return R.concat([_requantized(node, part, 0, node[2]) for part in parts], node.attr("axis"))


@contributed("QLinearWhere", inputs=range(9))
def _where(node: Node) -> Value:
    return _requantized(node, R.where(node.x, _in_floats(node, 1), _in_floats(node, 4)), 7, node[1])
