"""Operators that compute each element from those at the same place, with NumPy's broadcasting."""

from __future__ import annotations

import math
from collections.abc import Callable
from functools import partial

from xtir.dialects.index import Expr
from xtir.dialects.relax import encodings
from xtir.dialects.relax.operator import operator
from xtir.dialects.relax.stages import (
    F,
    Number,
    Tensor,
    Term,
    Value,
    accumulator,
    axis_of,
    broadcast_shape,
    cast,
    compute,
    has_rank,
    holding,
    is_half,
    one_of,
    require,
    same,
)
from xtir.dialects.support.dtypes import BOOL, FLOAT32, INT16, DType

_Formula = Callable[..., Term]
"""Gives an element of the result from one element of each operand."""

_SELU_SCALE = 1.0507009873554805
_SELU_ALPHA = 1.6732632423543772
_ROUNDER = 3 << 22
"""A float32 near this has no digits after the point, so adding it rounds. The low bits hold the result."""
_BITS_OF_ROUNDER = 0x4B400000


def _mapped(name: str, dtype: DType, formula: _Formula, *operands: Tensor) -> Tensor:
    def element(*i: Expr) -> Term:
        arguments = [x.broadcast(i) for x in operands]
        return formula(*arguments)

    return compute(name, broadcast_shape(*operands), dtype, element)


def _declare_unary(name: str, kind: str, formula: _Formula, result_dtype: DType | None = None) -> None:
    """`kind` is what the operand must hold, as `holding` names it."""

    def definition(x: Tensor) -> Tensor:
        dtype = holding(kind, x)
        return _mapped(name.removeprefix("nn."), result_dtype or dtype, formula, x)

    operator(name)(definition)


def _declare_binary(name: str, kind: str, formula: _Formula, result_dtype: DType | None = None) -> None:
    """`kind` is what the operands must hold, as `holding` names it."""

    def definition(x1: Tensor, x2: Tensor) -> Tensor:
        dtype = holding(kind, x1, x2)
        return _mapped(name, result_dtype or dtype, formula, x1, x2)

    operator(name)(definition)


def _logical(formula: _Formula, *operands: Term) -> Term:
    """A formula on booleans, for operands of which all but zero count as true."""
    truths = [cast(x, BOOL) for x in operands]
    return formula(*truths)


def _sign(x: Term) -> Term:
    """A zero or a NaN is its own sign."""
    return F.Select(x > 0, 1, F.Select(x < 0, -1, x))


def log_add_exp(a: Value, b: Value) -> Term:
    of_unequal = F.max(a, b) + F.log1p(F.exp(-F.abs(F.Sub(a, b))))
    # The difference of two equal infinities is a NaN.
    return F.Select(F.EQ(a, b), F.Add(a, math.log(2)), of_unequal)


def _gelu(x: Term) -> Term:
    return x * (0.5 + 0.5 * F.erf(x * math.sqrt(0.5)))


def _gelu_tanh(x: Term) -> Term:
    cubic = x + 0.044715 * x * x * x
    return x * 0.5 * (1 + F.tanh(math.sqrt(2 / math.pi) * cubic))


def _selu(x: Term) -> Term:
    return _SELU_SCALE * F.Select(x > 0, x, _SELU_ALPHA * F.expm1(x))


for _name in ("cos", "sin", "tan", "acos", "asin", "atan"):
    _declare_unary(_name, "floats", getattr(F, _name))
for _name in ("cosh", "sinh", "tanh", "acosh", "asinh", "atanh"):
    _declare_unary(_name, "floats", getattr(F, _name))
for _name in ("erf", "exp", "expm1", "log", "log1p", "rsqrt", "sigmoid", "sqrt"):
    _declare_unary(_name, "floats", getattr(F, _name))
for _name in ("abs", "ceil", "floor", "round", "trunc", "negative"):
    _declare_unary(_name, "numbers", getattr(F, _name))
for _name in ("isnan", "isinf", "isfinite"):
    _declare_unary(_name, "floats", getattr(F, _name), BOOL)
_declare_unary("square", "numbers", lambda x: x * x)
_declare_unary("sign", "numbers", _sign)
_declare_unary("bitwise_not", "bits", F.bitwise_not)
_declare_unary("logical_not", "anything", partial(_logical, F.Not))

_declare_unary("nn.relu", "numbers", lambda x: F.max(x, 0))
_declare_unary("nn.relu6", "numbers", lambda x: F.min(F.max(x, 0), 6))
_declare_unary("nn.silu", "floats", lambda x: x * F.sigmoid(x))
_declare_unary("nn.gelu", "floats", _gelu)
_declare_unary("nn.gelu_tanh", "floats", _gelu_tanh)
_declare_unary("nn.selu", "floats", _selu)

_declare_binary("add", "numbers", F.Add)
_declare_binary("subtract", "numbers", F.Sub)
_declare_binary("multiply", "numbers", F.Mul)
_declare_binary("divide", "numbers", F.div)
_declare_binary("mod", "numbers", F.truncmod)
_declare_binary("minimum", "anything", F.min)
_declare_binary("maximum", "anything", F.max)
_declare_binary("atan2", "floats", F.atan2)
_declare_binary("log_add_exp", "floats", log_add_exp)

_declare_binary("left_shift", "integers", F.shift_left)
_declare_binary("right_shift", "integers", F.shift_right)
_declare_binary("bitwise_and", "bits", F.bitwise_and)
_declare_binary("bitwise_or", "bits", F.bitwise_or)
_declare_binary("bitwise_xor", "bits", F.bitwise_xor)
_declare_binary("logical_and", "anything", partial(_logical, F.bitwise_and))
_declare_binary("logical_or", "anything", partial(_logical, F.bitwise_or))
_declare_binary("logical_xor", "anything", partial(_logical, F.bitwise_xor))

_declare_binary("equal", "anything", F.EQ, BOOL)
_declare_binary("not_equal", "anything", F.NE, BOOL)
_declare_binary("less", "anything", F.LT, BOOL)
_declare_binary("less_equal", "anything", F.LE, BOOL)
_declare_binary("greater", "anything", F.GT, BOOL)
_declare_binary("greater_equal", "anything", F.GE, BOOL)


def _floor_divide_floats(a: Term, b: Term) -> Term:
    remainder = F.fmod(a, b)
    truncated = F.round((a - remainder) / b)
    is_above_floor = F.NE(remainder, 0) & F.NE(remainder < 0, b < 0)
    floor = F.Select(is_above_floor, truncated - 1, truncated)
    return F.Select(F.EQ(b, 0), a / b, floor)


@operator()
def floor_divide(x1: Tensor, x2: Tensor) -> Tensor:
    """The floor of the exact quotient, as in Python."""
    dtype = holding("numbers", x1, x2)
    formula = _floor_divide_floats if dtype.is_float else F.floordiv
    return _mapped("floor_divide", dtype, formula, x1, x2)


def _floor_mod_floats(a: Term, b: Term) -> Term:
    remainder = F.fmod(a, b)
    has_sign_of_divisor = F.EQ(remainder < 0, b < 0)
    nonzero = F.Select(has_sign_of_divisor, remainder, remainder + b)
    return F.Select(F.EQ(remainder, 0), F.copysign(remainder, b), nonzero)


@operator()
def floor_mod(x1: Tensor, x2: Tensor) -> Tensor:
    """The remainder that has the sign of `x2`; `mod` has that of `x1`."""
    dtype = holding("numbers", x1, x2)
    formula = _floor_mod_floats if dtype.is_float else F.floormod
    return _mapped("floor_mod", dtype, formula, x1, x2)


def _power_by_squaring(dtype: DType, base: Term, exponent: Term) -> Term:
    result = cast(1, dtype)
    square = base
    for bit in range(dtype.bits):
        is_set = F.NE(F.shift_right(exponent, bit) & 1, 0)
        result = F.Select(is_set, result * square, result)
        square = square * square
    if dtype.kind != "int":
        return result
    is_fraction = (exponent < 0) & F.NE(F.abs(base), 1)
    return F.Select(is_fraction, 0, result)


@operator()
def power(x1: Tensor, x2: Tensor) -> Tensor:
    """On integers the result wraps, and a negative power is truncated toward zero."""
    dtype = holding("numbers", x1, x2)
    if x2.value == 2:
        return _mapped("power", dtype, lambda base, _: base * base, x1, x2)
    if x2.value == 3:
        return _mapped("power", dtype, lambda base, _: base * base * base, x1, x2)
    if dtype.is_float:
        return _mapped("power", dtype, F.pow, x1, x2)
    return _mapped("power", dtype, partial(_power_by_squaring, dtype), x1, x2)


@operator()
def where(condition: Tensor, x1: Tensor, x2: Tensor) -> Tensor:
    require(condition.dtype is BOOL, f"condition must be bool, but is {condition.dtype}")
    dtype = holding("anything", x1, x2)
    return _mapped("where", dtype, F.Select, condition, x1, x2)


@operator()
def ewise_fma(x1: Tensor, x2: Tensor, x3: Tensor) -> Tensor:
    """`x1 * x2 + x3`."""
    dtype = holding("numbers", x1, x2, x3)
    return _mapped("fma", dtype, lambda a, b, c: a * b + c, x1, x2, x3)


def _cast(x: Tensor, dtype: DType, saturate: bool, round_mode: str) -> Tensor:
    def element(*i: Expr) -> Term:
        if x.dtype is dtype:
            return x[i]
        number, source = x[i], x.dtype
        if source.is_stored:
            number = encodings.decoded(number, source)
            source = INT16 if encodings.holds_integers(source) else FLOAT32
        if dtype.is_stored:
            return encodings.encoded(number, source, dtype, saturate, round_mode)
        return number

    return compute("cast", x.shape, dtype, element)


@operator()
def astype(x: Tensor, dtype: DType) -> Tensor:
    """A float becomes an integer by truncation, saturating. A cast to a 16-bit float always rounds.

    A cast to a stored type is `narrow` with no saturation, to the nearest.
    """
    return _cast(x, dtype, False, "nearest")


@operator()
def narrow(x: Tensor, dtype: DType, saturate: bool = True, round_mode: str = "up") -> Tensor:
    """A cast to a stored type. Floats round to the nearest even, and integers toward zero.

    Without `saturate`, a number out of range becomes an infinity or else a NaN, if the type has one. In a
    type of integers, it wraps if it is an integer, and else becomes zero, as in ml_dtypes. `round_mode` is
    for float8_e8m0fnu alone: "up", "down" or "nearest".
    """
    require(dtype.is_stored, f"{dtype} is no stored type; use R.astype")
    return _cast(x, dtype, saturate, one_of("round_mode", round_mode, *encodings.ROUND_MODES))


@operator()
def demote(x: Tensor, dtype: DType) -> Tensor:
    """As `astype`, but a 16-bit result is rounded only where that of any other operator is."""
    return compute("cast", x.shape, dtype, lambda *i: x[i])


def _clip_bound(bound: Number, dtype: DType) -> Term:
    """A bound for integers is first brought into their range, so that it does not wrap."""
    if not dtype.is_float and not isinstance(bound, Expr):
        require(not math.isnan(bound), "a bound of integers cannot be NaN")
        lowest, highest = dtype.limits
        bound = int(min(max(bound, lowest), highest))
    return cast(bound, accumulator(dtype))


@operator()
def clip(x: Tensor, min: Number, max: Number) -> Tensor:
    dtype = holding("numbers", x)
    low = _clip_bound(min, dtype)
    high = _clip_bound(max, dtype)
    return _mapped("clip", dtype, lambda value: F.min(F.max(value, low), high), x)


@operator()
def round_within(x: Tensor, low: int, high: int, nan: int, offset: int, dtype: DType) -> Tensor:
    """The nearest integer from `low` to `high`, plus `offset`. Ties go to even, and a NaN to `nan`."""
    require(holding("floats", x) is FLOAT32, f"x must be float32, but is {x.dtype}")
    require(low <= nan <= high, "low, nan and high must be in this order")
    is_small = max(-low, high) + abs(offset) < _ROUNDER // 3
    require(is_small, f"the bounds and the offset must add up to less than {_ROUNDER // 3}")
    is_held = not dtype.is_stored and dtype.limits[0] <= low + offset and high + offset <= dtype.limits[1]
    require(is_held and dtype.bits <= 32 and not is_half(dtype), f"{dtype} is no type for these results")

    def formula(value: Term) -> Term:
        above = F.Select(value > low, value, low)
        if nan != low:
            above = F.Select(F.isnan(value), nan, above)
        moved = F.Select(above < high, above, high) + float(_ROUNDER)
        if dtype.is_float:
            return moved - float(_ROUNDER - offset)
        return F.float_bits(moved) + (offset - _BITS_OF_ROUNDER)

    return _mapped("round_within", dtype, formula, x)


@operator("nn.")
def leakyrelu(data: Tensor, alpha: float = 0.01) -> Tensor:
    dtype = holding("floats", data)
    return _mapped("leakyrelu", dtype, lambda x: F.Select(x < 0, x * alpha, x), data)


@operator("nn.")
def prelu(data: Tensor, alpha: Tensor, axis: int = 1) -> Tensor:
    dtype = holding("floats", data, alpha)
    axis = axis_of(data, axis)
    has_rank(alpha, 1)
    if alpha.shape[0] != 1:
        same(data.shape[axis], alpha.shape[0], lambda: f"{alpha} must match axis {axis} of {data} or be one")

    def element(*i: Expr) -> Term:
        slope = alpha.broadcast([i[axis]])
        return F.Select(data[i] < 0, data[i] * slope, data[i])

    return compute("prelu", data.shape, dtype, element)


@operator("nn.")
def softplus(data: Tensor, beta: float = 1.0, threshold: float = 20.0) -> Tensor:
    """`log(1 + exp(beta * data)) / beta`, or `data` itself where `beta * data` exceeds `threshold`."""

    def formula(x: Term) -> Term:
        scaled = x * beta
        # In this form the exponential cannot overflow.
        logarithm = F.max(scaled, 0) + F.log1p(F.exp(-F.abs(scaled)))
        return F.Select(scaled > threshold, x, logarithm / beta)

    return _mapped("softplus", holding("floats", data), formula, data)
