"""Converts matrix products."""

from __future__ import annotations

from xtir.importers.onnx.converters.precision import as_result, is_float, widened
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


@converts("MatMulInteger")
def _integer_matmul(node: Node) -> Value:
    a = node.x.astype("int32")
    b = node[1].astype("int32")
    if node.has_input(2):
        a_zero_point = node[2]
        is_per_row = a_zero_point.ty.ndim == 1 and a.ty.ndim > 1
        if is_per_row:
            a_zero_point = R.expand_dims(a_zero_point, -1)
        a = a - a_zero_point.astype("int32")
    if node.has_input(3):
        b_zero_point = node[3]
        b = b - b_zero_point.astype("int32")
    return R.matmul(a, b)


@converts("Einsum")
def _einsum(node: Node) -> Value:
    return R.einsum(node.inputs, node.attr("equation"))
