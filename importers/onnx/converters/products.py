"""Converts matrix products."""

from __future__ import annotations

from xtir.importers.onnx.converters.precision import as_result, is_float, widened
from xtir.importers.onnx.converters.quantization import along, centered
from xtir.importers.onnx.node import Node, Value, converts
from xtir.script.ir_builder import relax as R


@converts("MatMul")
def _matmul(node: Node) -> Value:
    return R.matmul(*node.inputs)


def _transposed(x: Value) -> Value:
    """`x` with its last two axes swapped."""
    return R.permute_dims(x, [*range(x.ty.ndim - 2), -1, -2])


def _scaled(x: Value, factor: float) -> Value:
    if factor == 1:
        return x
    return x * factor


@converts("Gemm")
def _gemm(node: Node) -> Value:
    """`alpha * A @ B + beta * C`."""
    a = node.x
    if node.attr("transA", 0):
        a = _transposed(a)
    b = node[1]
    if node.attr("transB", 0):
        b = _transposed(b)
    product = R.matmul(a, b)

    alpha = node.attr("alpha", 1)
    beta = node.attr("beta", 1)
    addend = node.optional(2)
    if beta == 0:
        addend = None
    is_scaled = alpha != 1 or (addend is not None and beta != 1)
    if is_scaled and not _stays_whole(node.x, alpha, beta):
        product = widened(product)
        if addend is not None:
            addend = widened(addend)

    total = _scaled(product, alpha)
    if addend is not None:
        total = total + _scaled(addend, beta)
    return as_result(total, node.x.ty.dtype)


def _stays_whole(x: Value, alpha: float, beta: float) -> bool:
    """Whether `x` holds integers and both factors are whole, so that no float is needed."""
    return not is_float(x) and float(alpha).is_integer() and float(beta).is_integer()


def by_row(parameter: Value, a: Value) -> Value:
    """A scale or a zero point of a product's first operand. A vector has one for each row."""
    is_per_row = parameter.ty.ndim == 1 and a.ty.ndim > 1
    return along(parameter, int(is_per_row))


def integer_product(a: Value, a_zero_point: Value | None, b: Value, b_zero_point: Value | None) -> Value:
    """In int32, or in float32 if an operand holds floats."""
    a = centered(a, None if a_zero_point is None else by_row(a_zero_point, a))
    b = centered(b, b_zero_point)
    if a.ty.dtype != b.ty.dtype:
        return R.matmul(a, b, "float32")
    return R.matmul(a, b)


@converts("MatMulInteger")
def _integer_matmul(node: Node) -> Value:
    return integer_product(node.x, node.optional(2), node[1], node.optional(3))


@converts("Einsum")
def _einsum(node: Node) -> Value:
    return R.einsum(node.inputs, node.attr("equation"))
