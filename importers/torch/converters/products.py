"""Converts the products of matrices.

PyTorch flattens the leading axes of their operands, and restores those of the result. A reshape there would
keep the ops after a product out of its kernel, so each is computed on the tensors as they were before.
"""

from __future__ import annotations

from xtir.importers.common.precision import as_result, at_least_float32
from xtir.importers.common.shapes import shape
from xtir.importers.torch.call import Call, Operand, Value, converts
from xtir.importers.torch.tensors import (
    cast,
    operand_of,
    reshape,
    wide,
)
from xtir.script.ir_builder import relax as R


def _before_flattening(x: Value, kept: int) -> Value:
    """The tensor that was reshaped to `x`, if that has left its last `kept` axes alone."""
    source = operand_of(x, "reshape")
    if source is None or source.ty.ndim <= kept or shape(source)[-kept:] != shape(x)[-kept:]:
        return x
    return source


@converts("mm")
def _mm(call: Call, a: Value, b: Value) -> Value:
    return reshape(R.matmul(_before_flattening(a, 1), b), [shape(a)[0], shape(b)[1]])


@converts("_int_mm")
def _integer_mm(call: Call, a: Value, b: Value) -> Value:
    return R.matmul(a, b, call.dtype)


def _scaled(x: Value, factor: Operand) -> Value:
    if factor == 1:
        return x
    dtype = x.ty.dtype
    return as_result(at_least_float32(x) * cast(factor, wide(dtype)), dtype)


@converts("addmm")
def _addmm(call: Call, bias: Value, a: Value, b: Value, beta: Operand, alpha: Operand) -> Value:
    rows = _before_flattening(a, 1) if bias.ty.ndim < 2 else a
    result = _scaled(R.matmul(rows, b), alpha)
    if beta != 0:  # else not even a NaN in the bias counts
        result = result + _scaled(bias, beta)
    return reshape(result, [shape(a)[0], shape(b)[1]])


@converts("bmm")
def _bmm(call: Call, a: Value, b: Value) -> Value:
    lhs, rhs = _before_flattening(a, 2), _before_flattening(b, 2)
    if shape(lhs)[:-2] != shape(rhs)[:-2]:
        return R.matmul(a, b)
    shared = operand_of(rhs, "broadcast_to")
    if shared is not None and shape(shared)[-2:] == shape(rhs)[-2:]:
        rhs = shared
    return reshape(R.matmul(lhs, rhs), [*shape(a)[:2], shape(b)[2]])


@converts("linear")
def _linear(call: Call, x: Value, weight: Value, bias: Value | None) -> Value:
    return R.linear(x, weight, bias)
