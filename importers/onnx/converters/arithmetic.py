"""Converts elementwise arithmetic, comparisons and casts."""

from __future__ import annotations

import math
from functools import reduce

import numpy as np

from xtir.dialects.support import dtypes
from xtir.importers.onnx.converters.precision import as_result, common_float, is_float
from xtir.importers.onnx.node import Node, Value, converts, dtype_name
from xtir.script.ir_builder import relax as R

_DIRECT = {
    "Abs": R.abs,
    "Acos": R.acos,
    "Acosh": R.acosh,
    "Add": R.add,
    "And": R.logical_and,
    "Asin": R.asin,
    "Asinh": R.asinh,
    "Atan": R.atan,
    "Atanh": R.atanh,
    "BitwiseAnd": R.bitwise_and,
    "BitwiseNot": R.bitwise_not,
    "BitwiseOr": R.bitwise_or,
    "BitwiseXor": R.bitwise_xor,
    "Ceil": R.ceil,
    "Cos": R.cos,
    "Cosh": R.cosh,
    "Div": R.divide,
    "Equal": R.equal,
    "Erf": R.erf,
    "Exp": R.exp,
    "Floor": R.floor,
    "Greater": R.greater,
    "GreaterOrEqual": R.greater_equal,
    "Less": R.less,
    "LessOrEqual": R.less_equal,
    "Log": R.log,
    "Mul": R.multiply,
    "Neg": R.negative,
    "Not": R.logical_not,
    "Or": R.logical_or,
    "Round": R.round,
    "Sigmoid": R.sigmoid,
    "Sign": R.sign,
    "Sin": R.sin,
    "Sinh": R.sinh,
    "Sqrt": R.sqrt,
    "Sub": R.subtract,
    "Tan": R.tan,
    "Tanh": R.tanh,
    "Where": R.where,
    "Xor": R.logical_xor,
}
"""The operators that are one Relax operator on the same operands."""

_VARIADIC = {"Sum": R.add, "Min": R.minimum, "Max": R.maximum}
"""The operators that combine any number of inputs, two at a time."""


@converts(*_DIRECT)
def _direct(node: Node) -> Value:
    return _DIRECT[node.op_type](*node.inputs)


@converts(*_VARIADIC)
def _variadic(node: Node) -> Value:
    return reduce(_VARIADIC[node.op_type], node.inputs[1:], node.x)


@converts("Mean")
def _mean(node: Node) -> Value:
    total = reduce(R.add, node.inputs[1:], node.x)
    return total / len(node.inputs)


@converts("Identity")
def _identity(node: Node) -> Value:
    return node.x


def _cast_to(node: Node, dtype: str) -> Value:
    """`saturate` and `round_mode` are for the 8-bit floats."""
    if not dtype.startswith("float8"):
        return node.x.astype(dtype)
    return R.narrow(node.x, dtype, bool(node.attr("saturate", 1)), node.attr("round_mode", "up"))


@converts("Cast")
def _cast(node: Node) -> Value:
    return _cast_to(node, dtype_name(node.attr("to")))


@converts("CastLike")
def _cast_like(node: Node) -> Value:
    return _cast_to(node, node[1].ty.dtype)


@converts("Reciprocal")
def _reciprocal(node: Node) -> Value:
    return 1 / node.x


@converts("Mod")
def _mod(node: Node) -> Value:
    if node.attr("fmod", 0):
        return R.mod(node.x, node[1])
    return R.floor_mod(node.x, node[1])


@converts("BitShift")
def _bit_shift(node: Node) -> Value:
    shift = node.choice("direction", "", {"LEFT": R.left_shift, "RIGHT": R.right_shift})
    return shift(node.x, node[1])


def _is_exact_in(elements: np.ndarray | None, dtype: str) -> bool:
    """Whether the elements are known numbers that a cast to `dtype` would not change."""
    if elements is None:
        return False
    if not all(isinstance(element, int | float) for element in elements.ravel().tolist()):
        return False
    exact = elements.astype("float64")
    with np.errstate(over="ignore"):
        rounded = exact.astype(dtypes.named(dtype).numpy).astype("float64")
    return bool((rounded == exact).all())


@converts("Pow")
def _power(node: Node) -> Value:
    """The exponent may have another type than the base, whose type the result has."""
    base = node.x
    exponent = node[1]
    dtype = base.ty.dtype
    if exponent.ty.dtype == dtype or dtype in dtypes.STORED:
        return R.power(base, exponent)
    if is_float(base) and _is_exact_in(node.known(1), dtype):
        return R.power(base, exponent.astype(dtype))
    if is_float(base) or is_float(exponent):
        common = common_float(base, exponent)
    else:
        common = "int64"
    power = R.power(base.astype(common), exponent.astype(common))
    return as_result(power, dtype)


def _comparable(x: Value) -> Value:
    return x.astype("float32") if x.ty.dtype in dtypes.STORED else x


@converts("IsNaN")
def _is_nan(node: Node) -> Value:
    return R.isnan(_comparable(node.x))


@converts("IsInf")
def _is_infinite(node: Node) -> Value:
    x = _comparable(node.x)
    tests: list[Value] = []
    if node.attr("detect_positive", 1):
        tests.append(R.equal(x, math.inf))
    if node.attr("detect_negative", 1):
        tests.append(R.equal(x, -math.inf))
    return reduce(R.logical_or, tests, R.zeros_like(node.x, "bool"))


def _clip_bound(node: Node, number: int, name: str) -> Value | float | None:
    """An input, which before opset 11 is an attribute."""
    if node.has_input(number):
        return node[number]
    return node.attr(name, None)


@converts("Clip")
def _clip(node: Node) -> Value:
    result = node.x
    lower = _clip_bound(node, 1, "min")
    if lower is not None:
        result = R.maximum(result, lower)
    upper = _clip_bound(node, 2, "max")
    if upper is not None:
        result = R.minimum(result, upper)
    return result
