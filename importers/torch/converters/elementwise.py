"""Converts the operators that compute each element from those at the same place."""

from __future__ import annotations

import math
from collections.abc import Callable
from functools import partial

from torch._prims_common import ELEMENTWISE_TYPE_PROMOTION_KIND, elementwise_dtypes

from xtir.dialects.index import Expr, const
from xtir.dialects.support import dtypes
from xtir.importers.common.precision import at_least_float32
from xtir.importers.common.shapes import expect, shape
from xtir.importers.torch.call import Call, Operand, Value, converts, dtype_name, unsupported
from xtir.importers.torch.tensors import (
    broadcast,
    cast,
    is_float,
    require,
    wide,
)
from xtir.script.ir_builder import relax as R


def _promoted(call: Call, *operands: Operand) -> list[Value]:
    """The operands in the result's dtype. A 16-bit one is widened beside a scalar, which keeps its digits."""
    dtype = call.dtype
    is_scalar = [not isinstance(x, Value) or x.ty.ndim == 0 for x in operands]
    if not any(is_scalar):
        return [cast(x, dtype) for x in operands]
    return [cast(x if scalar else cast(x, dtype), wide(dtype)) for x, scalar in zip(operands, is_scalar)]


def _declare(name: str, function: Callable[..., Value], *overloads: str) -> None:
    """An operator that converts all its operands to the dtype of its result."""
    names = [f"{name}.{overload}" for overload in overloads] or [name]
    converts(*names)(lambda call, *operands: function(*_promoted(call, *operands)))


def _unless_boolean(function: Callable[[Value], Value]) -> Callable[[Value], Value]:
    return lambda x: x if x.ty.dtype == "bool" else function(x)


def _sign(x: Value) -> Value:
    """That of a NaN is zero."""
    return cast(x > 0, x.ty.dtype) - cast(x < 0, x.ty.dtype)


def _logarithm(base: int, x: Value) -> Value:
    """It is exact at the powers of the base."""
    result = R.log(cast(x, "float64")) / math.log(base)
    if x.ty.dtype != "float64":
        return result
    whole = R.round(result)
    return R.where(R.equal(R.power(float(base), whole), x), whole, result)


def _multiply(a: Value, b: Value) -> Value:
    return R.logical_and(a, b) if a.ty.dtype == "bool" else a * b


def _ignoring_nan(function: Callable[[Value, Value], Value], a: Value, b: Value) -> Value:
    return R.where(R.not_equal(a, a), b, R.where(R.not_equal(b, b), a, function(a, b)))


for _name in "acos acosh asin asinh atan atanh cos cosh sin sinh tan tanh atan2".split():
    _declare(_name, getattr(R, _name))
for _name in "erf exp expm1 log log1p rsqrt sigmoid sqrt bitwise_not minimum maximum".split():
    _declare(_name, getattr(R, _name))
for _name in "abs ceil floor round trunc".split():
    _declare(_name, _unless_boolean(getattr(R, _name)))
for _name in "bitwise_and bitwise_or bitwise_xor".split():
    _declare(_name, getattr(R, _name), "Tensor", "Scalar", "Scalar_Tensor")
for _name in "logical_and logical_or logical_xor logical_not".split():
    _declare(_name, getattr(R, _name))
_declare("neg", R.negative)
_declare("sign", _unless_boolean(_sign))
_declare("reciprocal", lambda x: 1 / x)
_declare("log2", partial(_logarithm, 2))
_declare("log10", partial(_logarithm, 10))
_declare("exp2", lambda x: R.power(2.0, x))
_declare("relu", R.nn.relu)
_declare("silu", R.nn.silu)
_declare("fmax", partial(_ignoring_nan, R.maximum))
_declare("fmin", partial(_ignoring_nan, R.minimum))
_declare("mul", _multiply, "Tensor", "Scalar")
_declare("div", R.divide, "Tensor", "Scalar")
_declare("pow", R.power, "Tensor_Tensor", "Scalar")
_declare("leaky_relu", lambda x, slope: R.where(x > 0, x, x * slope))
_declare(
    "elu", lambda x, alpha, scale, inner: R.where(x > 0, x * scale, R.expm1(x * inner) * (alpha * scale))
)


def _declare_comparison(name: str, function: Callable[[Value, Value], Value]) -> None:
    def convert(call: Call, a: Operand, b: Operand) -> Value:
        kind = ELEMENTWISE_TYPE_PROMOTION_KIND.DEFAULT
        _, common = elementwise_dtypes(call.traced(0), call.traced(1), type_promotion_kind=kind)
        dtype = dtype_name(common)
        operands = [cast(a, dtype), cast(b, dtype)]
        if wide(dtype) != dtype:  # a computed operand may have more digits, until a cast rounds it
            operands = [x.astype(dtype) for x in operands]
        return function(*operands)

    converts(f"{name}.Tensor", f"{name}.Scalar")(convert)


_declare_comparison("eq", R.equal)
_declare_comparison("ne", R.not_equal)
_declare_comparison("lt", R.less)
_declare_comparison("le", R.less_equal)
_declare_comparison("gt", R.greater)
_declare_comparison("ge", R.greater_equal)


@converts("isnan")
def _is_nan(call: Call, x: Value) -> Value:
    return R.isnan(x) if is_float(x.ty.dtype) else R.zeros_like(x, "bool")


@converts("isinf")
def _is_infinite(call: Call, x: Value) -> Value:
    return R.isinf(x) if is_float(x.ty.dtype) else R.zeros_like(x, "bool")


@converts("fma", namespace="prims")
def _multiply_add(call: Call, *operands: Operand) -> Value:
    a, b, addend = _promoted(call, *operands)
    return a * b + addend


def _terms(call: Call, a: Operand, b: Operand, alpha: Operand) -> list[Value]:
    if alpha == 1:
        return _promoted(call, a, b)
    a, b, alpha = _promoted(call, a, b, alpha)
    return [a, _multiply(b, alpha)]


@converts("add.Tensor", "add.Scalar")
def _add(call: Call, a: Operand, b: Operand, alpha: Operand) -> Value:
    combine = R.logical_or if call.dtype == "bool" else R.add
    return combine(*_terms(call, a, b, alpha))


@converts("sub.Tensor", "sub.Scalar")
def _subtract(call: Call, a: Operand, b: Operand, alpha: Operand) -> Value:
    return R.subtract(*_terms(call, a, b, alpha))


def _dividing(call: Call, a: Operand, b: Operand) -> list[Value]:
    """The operands of a division, which is an error for integers if a divisor is zero."""
    dividend, divisor = _promoted(call, a, b)
    if is_float(call.dtype):
        return [dividend, divisor]
    message = "integer division by zero"
    if not isinstance(b, int) or not dtypes.named(call.dtype).wrap(b):
        used = broadcast(divisor, shape(dividend + divisor))
        require(R.not_equal(used, 0), message)
    return [dividend, divisor]


@converts("div.Tensor_mode", "div.Scalar_mode")
def _divide(call: Call, a: Operand, b: Operand, rounding: str | None) -> Value:
    operands = _dividing(call, a, b)
    if rounding == "floor":
        return R.floor_divide(*operands)
    quotient = R.divide(*operands)
    # The cast rounds a 16-bit quotient before it is truncated.
    return R.trunc(quotient.astype(call.dtype)) if rounding and is_float(call.dtype) else quotient


@converts("remainder.Tensor", "remainder.Scalar", "remainder.Scalar_Tensor")
def _remainder(call: Call, a: Operand, b: Operand) -> Value:
    return R.floor_mod(
        *_dividing(call, cast(a, call.dtype), b if isinstance(b, int) else cast(b, call.dtype))
    )


@converts("fmod.Tensor", "fmod.Scalar")
def _fmod(call: Call, a: Operand, b: Operand) -> Value:
    return R.mod(*_dividing(call, cast(a, call.dtype), b if isinstance(b, int) else cast(b, call.dtype)))


_POWERS: dict[float, Callable[[Value], Value]] = {
    1: lambda x: x,
    0.5: R.sqrt,
    -0.5: R.rsqrt,
    -1: lambda x: 1 / x,
    -2: lambda x: 1 / (x * x),
}


@converts("pow.Tensor_Scalar")
def _power(call: Call, x: Value, exponent: Operand) -> Value:
    base, power = _promoted(call, x, exponent)
    if not is_float(call.dtype) and isinstance(exponent, int | Expr):
        expect(const(exponent), "integers to negative integer powers are not allowed")
    if isinstance(exponent, int | float) and exponent in _POWERS:
        return _POWERS[exponent](base)
    return R.power(base, power)


@converts("clamp", "clamp.Tensor", "hardtanh")
def _clamp(call: Call, x: Value, low: Operand | None, high: Operand | None) -> Value:
    x = cast(x, call.dtype)
    for limit, function in ((low, R.maximum), (high, R.minimum)):
        if isinstance(limit, int | float) and not is_float(call.dtype):
            lowest, highest = dtypes.named(call.dtype).limits
            if not lowest <= limit <= highest:
                raise unsupported(f"a bound outside the range of {call.dtype}")
        if limit is not None:
            x = function(x, cast(limit, call.dtype))
    return x


@converts("round.decimals")
def _round(call: Call, x: Value, decimals: int) -> Value:
    x = at_least_float32(x)
    factor = cast(10.0 ** abs(decimals), x.ty.dtype)
    return R.round(x * factor) / factor if decimals >= 0 else R.round(x / factor) * factor


def _shift(is_left: bool, x: Value, count: Value) -> Value:
    """A count outside the width of the type shifts all bits out."""
    dtype = dtypes.named(x.ty.dtype)
    shift = R.left_shift if is_left else R.right_shift
    is_inside = R.logical_and(count >= 0, count < dtype.bits)
    shifted = shift(x, R.where(is_inside, count, dtype.bits - 1))
    return R.where(is_inside, shifted, shift(shifted, 1))


_declare("bitwise_left_shift", partial(_shift, True), "Tensor", "Tensor_Scalar", "Scalar_Tensor")
_declare("bitwise_right_shift", partial(_shift, False), "Tensor", "Tensor_Scalar", "Scalar_Tensor")
_declare("__lshift__", partial(_shift, True), "Tensor", "Scalar")
_declare("__rshift__", partial(_shift, False), "Tensor", "Scalar")


@converts("where.self")
def _where(call: Call, condition: Value, a: Value, b: Value) -> Value:
    return R.where(cast(condition, "bool"), cast(a, call.dtype), cast(b, call.dtype))


@converts("gelu")
def _gelu(call: Call, x: Value, approximate: str) -> Value:
    return R.nn.gelu_tanh(x) if approximate == "tanh" else R.nn.gelu(x)


@converts("native_dropout")
def _dropout(call: Call, x: Value, rate: float, train: bool | None) -> list[Value]:
    if train is not False and rate != 0:
        raise unsupported("drawing from PyTorch's random generator")
    return [x, R.ones_like(x, "bool")]
