"""Operators that compute each element from those at the same place, with NumPy's broadcasting."""

from __future__ import annotations

import math
from collections.abc import Callable
from typing import Any

from xtir.dialects.relax.operator import operator
from xtir.dialects.relax.stages import (
    F,
    Number,
    Tensor,
    Term,
    accumulator,
    axis_of,
    broadcast_shape,
    cast,
    compute,
    has_rank,
    holding,
    require,
    same,
)
from xtir.dialects.support.dtypes import BOOL, DType


def mapped(name: str, dtype: DType, function: Callable[..., Any], *operands: Tensor) -> Tensor:
    def body(*i: Any) -> Any:
        return function(*(x.broadcast(i) for x in operands))

    return compute(name, broadcast_shape(*operands), dtype, body)


def _unary(name: str, kind: str, function: Callable[..., Any], result: DType | None = None) -> None:
    def definition(x: Tensor) -> Tensor:
        dtype = holding(kind, x)
        return mapped(name.removeprefix("nn."), result or dtype, function, x)

    operator(name)(definition)


def _binary(name: str, kind: str, function: Callable[..., Any], result: DType | None = None) -> None:
    def definition(x1: Tensor, x2: Tensor) -> Tensor:
        dtype = holding(kind, x1, x2)
        return mapped(name, result or dtype, function, x1, x2)

    operator(name)(definition)


def _truth(x: Term) -> Term:
    return cast(x, BOOL)


def _log_add_exp(a: Any, b: Any) -> Term:
    return F.Select(F.EQ(a, b), a + math.log(2), F.max(a, b) + F.log1p(F.exp(-F.abs(a - b))))


def _gelu_tanh(x: Term) -> Term:
    return x * 0.5 * (1 + F.tanh(math.sqrt(2 / math.pi) * (x + 0.044715 * x * x * x)))


_FUNCTIONS = (
    "acos acosh asin asinh atan atanh cos cosh erf exp expm1 log rsqrt sigmoid sin sinh sqrt tan tanh"
)
for _name in _FUNCTIONS.split():
    _unary(_name, "floats", getattr(F, _name))
for _name in ("abs", "ceil", "floor", "round", "trunc", "negative"):
    _unary(_name, "numbers", getattr(F, _name))
for _name in ("isnan", "isinf", "isfinite"):
    _unary(_name, "floats", getattr(F, _name), BOOL)
_unary("square", "numbers", lambda x: x * x)
_unary("sign", "numbers", lambda x: F.Select(x > 0, 1, F.Select(x < 0, -1, x)))
_unary("bitwise_not", "bits", F.bitwise_not)
_unary("logical_not", "anything", lambda x: F.Not(_truth(x)))
_unary("nn.relu", "numbers", lambda x: F.max(x, 0))
_unary("nn.relu6", "numbers", lambda x: F.min(F.max(x, 0), 6))
_unary("nn.silu", "floats", lambda x: x * F.sigmoid(x))
_unary("nn.gelu", "floats", lambda x: x * (0.5 + 0.5 * F.erf(x * math.sqrt(0.5))))
_unary("nn.gelu_tanh", "floats", _gelu_tanh)
_unary(
    "nn.selu", "floats", lambda x: 1.0507009873554805 * F.Select(x > 0, x, 1.6732632423543772 * F.expm1(x))
)

for _name, _function in {"add": F.Add, "subtract": F.Sub, "multiply": F.Mul, "divide": F.div}.items():
    _binary(_name, "numbers", _function)
_binary("mod", "numbers", F.truncmod)
_binary("minimum", "anything", F.min)
_binary("maximum", "anything", F.max)
_binary("atan2", "floats", F.atan2)
_binary("log_add_exp", "floats", _log_add_exp)
_binary("left_shift", "integers", F.shift_left)
_binary("right_shift", "integers", F.shift_right)
for _name in ("and", "or", "xor"):
    _function = getattr(F, f"bitwise_{_name}")
    _binary(f"bitwise_{_name}", "bits", _function)
    _binary(f"logical_{_name}", "anything", lambda a, b, f=_function: f(_truth(a), _truth(b)))
_COMPARISONS = {
    "equal": F.EQ, "not_equal": F.NE, "less": F.LT, "less_equal": F.LE, "greater": F.GT,
    "greater_equal": F.GE,
}  # fmt: skip
for _name, _function in _COMPARISONS.items():
    _binary(_name, "anything", _function, BOOL)


@operator()
def floor_divide(x1: Tensor, x2: Tensor) -> Tensor:
    """The floor of the exact quotient, as in Python."""

    def of_floats(a: Term, b: Term) -> Term:
        rest = F.fmod(a, b)
        truncated = F.round((a - rest) / b)
        is_above = F.NE(rest, 0) & F.NE(rest < 0, b < 0)
        return F.Select(F.EQ(b, 0), a / b, F.Select(is_above, truncated - 1, truncated))

    dtype = holding("numbers", x1, x2)
    return mapped("floor_divide", dtype, of_floats if dtype.is_float else F.floordiv, x1, x2)


@operator()
def floor_mod(x1: Tensor, x2: Tensor) -> Tensor:
    """The remainder that has the sign of `x2`; `mod` has that of `x1`."""

    def of_floats(a: Term, b: Term) -> Term:
        rest = F.fmod(a, b)
        return F.Select(F.EQ(rest, 0), F.copysign(rest, b), F.Select(F.EQ(rest < 0, b < 0), rest, rest + b))

    dtype = holding("numbers", x1, x2)
    return mapped("floor_mod", dtype, of_floats if dtype.is_float else F.floormod, x1, x2)


@operator()
def power(x1: Tensor, x2: Tensor) -> Tensor:
    """On integers the result wraps, and a negative power is truncated toward zero."""
    dtype = holding("numbers", x1, x2)

    def by_squaring(base: Term, exponent: Term) -> Term:
        result, square = cast(1, dtype), base
        for bit in range(dtype.bits):
            chosen = F.NE(F.shift_right(exponent, bit) & 1, 0)
            result, square = F.Select(chosen, result * square, result), square * square
        return F.Select((exponent < 0) & F.NE(F.abs(base), 1), 0, result) if dtype.kind == "int" else result

    if x2.value in (2, 3):
        return mapped("power", dtype, lambda a, _: a * a if x2.value == 2 else a * a * a, x1, x2)
    return mapped("power", dtype, F.pow if dtype.is_float else by_squaring, x1, x2)


@operator()
def where(condition: Tensor, x1: Tensor, x2: Tensor) -> Tensor:
    require(condition.dtype is BOOL, f"condition must be bool, but is {condition.dtype}")
    return mapped("where", holding("anything", x1, x2), F.Select, condition, x1, x2)


@operator()
def ewise_fma(x1: Tensor, x2: Tensor, x3: Tensor) -> Tensor:
    """`x1 * x2 + x3`."""
    return mapped("fma", holding("numbers", x1, x2, x3), lambda a, b, c: a * b + c, x1, x2, x3)


@operator()
def astype(x: Tensor, dtype: DType) -> Tensor:
    """A float becomes an integer by truncation, saturating. A cast to a 16-bit float always rounds."""
    return compute("cast", x.shape, dtype, lambda *i: x[i])


@operator()
def demote(x: Tensor, dtype: DType) -> Tensor:
    """As `astype`, but a 16-bit result is rounded only where that of any other operator is."""
    return compute("cast", x.shape, dtype, lambda *i: x[i])


@operator()
def clip(x: Tensor, min: Number, max: Number) -> Tensor:
    dtype = holding("numbers", x)

    def bound(value: Number) -> Term:
        if not dtype.is_float and isinstance(value, int | float):
            require(value == value, "a bound of integers cannot be NaN")
            value = int(sorted([*dtype.limits, value])[1])
        return cast(value, accumulator(dtype))

    low, high = bound(min), bound(max)
    return mapped("clip", dtype, lambda a: F.min(F.max(a, low), high), x)


@operator("nn.")
def leakyrelu(data: Tensor, alpha: float = 0.01) -> Tensor:
    return mapped("leakyrelu", holding("floats", data), lambda x: F.Select(x < 0, x * alpha, x), data)


@operator("nn.")
def prelu(data: Tensor, alpha: Tensor, axis: int = 1) -> Tensor:
    dtype, axis = holding("floats", data, alpha), axis_of(data, axis)
    has_rank(alpha, 1)
    if alpha.shape[0] != 1:
        same(data.shape[axis], alpha.shape[0], lambda: f"{alpha} must match axis {axis} of {data} or be one")
    return compute(
        "prelu",
        data.shape,
        dtype,
        lambda *i: F.Select(data[i] < 0, data[i] * alpha.broadcast([i[axis]]), data[i]),
    )


@operator("nn.")
def softplus(data: Tensor, beta: float = 1.0, threshold: float = 20.0) -> Tensor:
    """`log(1 + exp(beta * data)) / beta`, or `data` itself where `beta * data` exceeds `threshold`."""

    def smooth(x: Term) -> Term:
        scaled = x * beta
        return F.Select(scaled > threshold, x, (F.max(scaled, 0) + F.log1p(F.exp(-F.abs(scaled)))) / beta)

    return mapped("softplus", holding("floats", data), smooth, data)
