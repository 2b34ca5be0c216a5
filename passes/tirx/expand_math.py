"""Expands elementary functions into polynomials, which vectorize where calls to libm would not.

Scalars get the same expansion as vectors, so vectorizing a loop does not change its accuracy. The
coefficients are minimax fits of the relative error on the intervals named beside them, highest first.
"""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

from xdsl.dialects.func import FuncOp
from xdsl.ir import Operation, SSAValue
from xdsl.pattern_rewriter import PatternRewriter

from xtir.dialects.kernels import scalar
from xtir.dialects.kernels.emitter import Emitter
from xtir.dialects.kernels.rewriting import ancestors, replace_value
from xtir.dialects.support import dtypes
from xtir.dialects.support.dtypes import FLOAT32, FLOAT64, INT32, INT64
from xtir.dialects.support.target import Target
from xtir.dialects.tirx.annotations import FAST_EXP
from xtir.passes.manager.base import FunctionPass
from xtir.passes.manager.patterns import OpPattern, apply_patterns

# (exp(r) - 1 - r) / r^2, |r| <= ln(2) / 2
_EXP = (0.00138145203, 0.00836875947, 0.0416683921, 0.166665203, 0.499999934)
# (2^r - 1) / r, |r| <= 1/2
_EXP2 = (0.00132647234, 0.00967151833, 0.055507338, 0.24022242, 0.693146978)
# (log(1 + f) - f + f^2 / 2) / f^3, sqrt(1/2) <= 1 + f <= sqrt(2)
_LOG = (
    -0.0763236033,
    0.127610032,
    -0.13160673,
    0.142018663,
    -0.166233219,
    0.200012212,
    -0.250008218,
    0.333333318,
)
# (tanh(x) - x) / x^3 in x^2, |x| <= 0.625
_TANH = (-0.00570491085, 0.0206390223, -0.0537396962, 0.13331442, -0.333332819)
# erf(x) / x - 1 in x^2, |x| <= 0.875
_ERF = (-0.000620318368, 0.00503216855, -0.026791455, 0.112824551, -0.376125504, 0.128379157)
# log2(erfc(x)), 0.875 <= x <= 4, weighted by erfc(x)
_ERFC = (
    0.000239622427,
    -0.00400668553,
    0.0306831973,
    -0.147356973,
    -0.921901524,
    -1.62548959,
    -0.00058475029,
)

_ROUNDED_ZERO = 0x4B400000
"""The word that `_round` gives for zero."""
_LN2_HIGH = 0.693359375
"""ln(2) to 9 bits, so that its product with an exponent is exact."""
_LN2_LOW = math.log(2) - _LN2_HIGH


@dataclass(frozen=True)
class _Format:
    word: dtypes.DType
    fraction_bits: int
    root_half: int
    """The bits of sqrt(1/2)."""


_FORMATS = {FLOAT32: _Format(INT32, 23, 0x3F3504F3), FLOAT64: _Format(INT64, 52, 0x3FE6A09E667F3BCD)}


def _method(floats: str, integers: str = "") -> Callable[[_Number, _Number | float], _Number]:
    def method(self: _Number, other: _Number | float) -> _Number:
        opcode = floats if self.type.is_float else integers
        return self.apply(f"arith.{opcode}", other)

    return method


def _comparison(predicate: str) -> Callable[[_Number, _Number | float], _Number]:
    return lambda self, other: self.apply("arith.cmpf", other, predicate=predicate)


@dataclass(eq=False)
class _Number:
    """An SSA value whose Python operators emit ops."""

    value: SSAValue
    emitter: Emitter

    @property
    def type(self) -> dtypes.DType:
        return dtypes.of(self.value.type)

    def like(self, number: _Number | float) -> _Number:
        if isinstance(number, _Number):
            return number
        return _Number(self.emitter.constant(number, self.type, dtypes.lanes(self.value.type)), self.emitter)

    def apply(self, name: str, *others: _Number | float, **options: Any) -> _Number:
        operands = [self.like(other).value for other in others]
        return _Number(self.emitter.op(name, self.value, *operands, **options), self.emitter)

    __add__ = _method("addf", "addi")
    __sub__ = _method("subf", "subi")
    __mul__ = _method("mulf", "muli")
    __truediv__ = _method("divf")
    __and__ = _method("", "andi")
    __or__ = _method("", "ori")
    __lshift__ = _method("", "shli")
    __rshift__ = _method("", "shrsi")
    __lt__ = _comparison("olt")
    __gt__ = _comparison("ogt")
    equals = _comparison("oeq")

    def __rsub__(self, other: float) -> _Number:
        return self.like(other) - self

    def __rtruediv__(self, other: float) -> _Number:
        return self.like(other) / self

    def __abs__(self) -> _Number:
        return self.apply("math.absf")

    def __neg__(self) -> _Number:
        return self.apply("arith.negf")

    def to(self, type: dtypes.DType) -> _Number:
        return _Number(self.emitter.cast(self.value, self.type, type), self.emitter)

    def bits(self, type: dtypes.DType) -> _Number:
        return self.apply("arith.bitcast", to=type.value)

    def unless(self, condition: _Number, other: _Number | float) -> _Number:
        """`other` where the condition holds, and this value elsewhere."""
        return condition.apply("arith.select", self.like(other), self)

    def clamp(self, low: float, high: float) -> _Number:
        return self.apply("arith.maximumf", low).apply("arith.minimumf", high)


def _polynomial(x: _Number, coefficients: Sequence[float]) -> _Number:
    total = x * coefficients[0] + coefficients[1]
    for coefficient in coefficients[2:]:
        total = total * x + coefficient
    return total


def _round(x: _Number, bias: int = 0) -> tuple[_Number, _Number]:
    """The nearest integer as a float, and a word whose low bits are that integer plus `bias`."""
    format = _FORMATS[x.type]
    shifter = 1.5 * 2**format.fraction_bits + bias
    shifted = x + shifter
    return shifted - shifter, shifted.bits(format.word)


def _exp(x: _Number) -> _Number:
    x = x.clamp(-104.0, 89.0)
    n, word = _round(x * math.log2(math.e), 2 * 127)
    r = x - n * _LN2_HIGH - n * _LN2_LOW
    fraction = _polynomial(r, _EXP) * (r * r) + r
    if (target := Target.current()) is not None and target.scales_floats:
        return (fraction + 1.0).apply("tirx.ldexp", word - (_ROUNDED_ZERO + 2 * 127))
    # 2^n is applied in two halves, so that overflow and gradual underflow come out right.
    half = word >> 1
    first, second = ((exponent << 23).bits(FLOAT32) for exponent in (half, word - half))
    return (fraction * first + first) * second


def _split_exponent(x: _Number) -> tuple[_Number, _Number]:
    """`(m, e)` with `x = m * 2^e` and m between sqrt(1/2) and sqrt(2), for a normal positive x."""
    format = _FORMATS[x.type]
    word = x.bits(format.word)
    exponent = (word - format.root_half) >> format.fraction_bits
    mantissa = (word - (exponent << format.fraction_bits)).bits(x.type)
    return mantissa, exponent.to(INT32).to(x.type)


def _log(x: _Number) -> _Number:
    tiny = x < 2.0**-126
    mantissa, exponent = _split_exponent(x.unless(tiny, x * 2.0**23))
    exponent = exponent.unless(tiny, exponent - 23.0)
    f = mantissa - 1.0
    square = f * f
    result = _polynomial(f, _LOG) * f * square + exponent * _LN2_LOW - square * 0.5 + f + exponent * _LN2_HIGH
    result = x.unless(x < math.inf, result)
    return result.unless(x < 0.0, math.nan).unless(x.equals(0.0), -math.inf)


def _tanh(x: _Number) -> _Number:
    size = abs(x)
    square = x * x
    small = _polynomial(square, _TANH) * square * size + size
    large = 1.0 - 2.0 / (_exp(size + size) + 1.0)
    return large.unless(size < 0.625, small).apply("math.copysign", x)


def _erf(x: _Number) -> _Number:
    size = abs(x).apply("arith.minimumf", 4.0)
    small = _polynomial(size * size, _ERF) * size + size
    power = _polynomial(size, _ERFC)
    n, word = _round(power)
    r = power - n
    large = 1.0 - ((_polynomial(r, _EXP2) * r + 1.0).bits(INT32) + (word << 23)).bits(FLOAT32)
    return small.unless(size > 0.875, large).apply("math.copysign", x)


def _sigmoid(x: _Number) -> _Number:
    if x.type is FLOAT32:
        decay = _exp(-abs(x))
    else:
        decay = (-abs(x)).apply("math.exp")
    return decay.unless(x > 0.0, 1.0) / (decay + 1.0)


def _pow(x: _Number, y: _Number) -> _Number:
    """2^(y * log2|x|) in double precision, where the series converge with bits to spare."""
    size = abs(x)
    mantissa, exponent = _split_exponent(size.to(FLOAT64))
    s = (mantissa - 1.0) / (mantissa + 1.0)
    logarithm = _polynomial(s * s, [2 / math.log(2) / n for n in range(13, 0, -2)]) * s + exponent
    logarithm = size.to(FLOAT64).unless(size < math.inf, logarithm).unless(size.equals(0.0), -math.inf)
    power = (logarithm * y.to(FLOAT64)).clamp(-200.0, 200.0)
    n, word = _round(power)
    series = _polynomial(power - n, [math.log(2) ** k / math.factorial(k) for k in range(8, -1, -1)])
    scale = ((word + 1023) << 52).bits(FLOAT64)
    result = (series * scale).to(FLOAT32).unless(size.equals(1.0) & y.equals(y), 1.0)
    fraction = abs(y - y.apply("math.trunc")) > 0.0
    half = y * 0.5
    odd = abs(half - half.apply("math.trunc")).equals(0.5)
    result = result.unless(odd, result.apply("math.copysign", x))
    result = result.unless(fraction & (x < 0.0) & (x > -math.inf), math.nan)
    return result.unless(y.equals(0.0) | x.equals(1.0), 1.0)


_SMALL_POWERS: dict[float, Callable[[_Number], _Number]] = {
    1.0: lambda x: x,
    2.0: lambda x: x * x,
    3.0: lambda x: x * x * x,
    -1.0: lambda x: 1.0 / x,
}
_SINGLE_PRECISION: dict[str, Callable[..., _Number]] = {
    "math.exp": _exp, "math.log": _log, "math.tanh": _tanh, "math.erf": _erf, "math.powf": _pow,
}  # fmt: skip
_ANY_PRECISION: dict[str, Callable[..., _Number]] = {
    "tirx.sigmoid": _sigmoid,
    "math.rsqrt": lambda x: 1.0 / x.apply("math.sqrt"),
}


def takes_fast_exp(op: Operation) -> bool:
    is_single_exp = op.name == "math.exp" and dtypes.of(op.results[0].type) is FLOAT32
    return is_single_exp and any(FAST_EXP in outer.attributes for outer in ancestors(op))


class _Expand(OpPattern[Operation]):
    root = tuple(scalar.OPS[name] for name in (*_SINGLE_PRECISION, *_ANY_PRECISION))

    def rewrite(self, op: Operation, rewriter: PatternRewriter) -> None:
        type = dtypes.of(op.results[0].type)
        operands = list(op.operands)
        target = Target.current()
        if takes_fast_exp(op) and target is not None and target.kind == "cuda":
            return
        if op.name == "math.powf" and (exponent := scalar.constant_value(operands[1])) in _SMALL_POWERS:
            expansion = _SMALL_POWERS[exponent]
            operands.pop()
        elif op.name in _ANY_PRECISION:
            expansion = _ANY_PRECISION[op.name]
        elif type is not FLOAT64:
            expansion = _SINGLE_PRECISION[op.name]
        else:
            return
        emitter = Emitter.before(op)
        computed_in = FLOAT64 if type is FLOAT64 else FLOAT32
        values = [_Number(operand, emitter).to(computed_in) for operand in operands]
        replace_value(op.results[0], expansion(*values).to(type).value)
        rewriter.erase(op)


@dataclass(frozen=True)
class ExpandMath(FunctionPass):
    """Expands exp, log, tanh, erf, pow, sigmoid and rsqrt into arithmetic.

    16-bit floats are computed in float32. For float64, sigmoid, rsqrt and small constant powers are
    expanded, and the rest is left to the C library. For CUDA, `exp` stays in a loop annotated `fast_exp`.
    """

    name = "expand-math"

    def run(self, function: FuncOp) -> None:
        apply_patterns(function, _Expand())
