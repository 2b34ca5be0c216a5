"""The elementary functions in float32, as arithmetic.

The coefficients are minimax fits of the relative error on the intervals named beside them, highest first.
"""

from __future__ import annotations

import math
from collections.abc import Sequence
from dataclasses import dataclass

from xtir.dialects.support import dtypes
from xtir.dialects.support.dtypes import FLOAT32, FLOAT64, INT32, INT64
from xtir.dialects.support.target import Target
from xtir.passes.tirx.support.numbers import Number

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
# log2(erfc(x)) / x, 0 <= x <= 4, weighted by x * erfc(x)
_WHOLE_ERFC = (
    0.00010021985,
    -0.000461567318,
    -0.00230224668,
    0.0294525192,
    -0.148963668,
    -0.918328645,
    -1.62791373,
)
# (sin(r) - r) / r^3 in r^2, |r| <= pi / 2
_SIN = (2.60547701e-06, -0.00019809473, 0.00833306459, -0.166666595)

_LARGEST_ANGLE = 2.0**22
_PI_HIGH = float.fromhex("0x1.921fb544p+1")
"""pi to 31 bits, so that its product with a number of half turns is exact in float64."""
_PI_LOW = 1.2154201013012384e-10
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


def _polynomial(x: Number, coefficients: Sequence[float]) -> Number:
    total = x * coefficients[0] + coefficients[1]
    for coefficient in coefficients[2:]:
        total = total * x + coefficient
    return total


def _round(x: Number, bias: int = 0) -> tuple[Number, Number]:
    """The nearest integer as a float, and a word whose low bits are that integer plus `bias`."""
    format = _FORMATS[x.type]
    shifter = 1.5 * 2**format.fraction_bits + bias
    shifted = x + shifter
    return shifted - shifter, shifted.bits(format.word)


def _split_exp(x: Number, bias: int) -> tuple[Number, Number]:
    """`exp(x) = (1 + fraction) * 2^n`. Gives the fraction, and a word whose low bits are n plus `bias`."""
    n, word = _round(x * math.log2(math.e), bias)
    r = x - n * _LN2_HIGH - n * _LN2_LOW
    return _polynomial(r, _EXP) * (r * r) + r, word


def exp(x: Number) -> Number:
    fraction, word = _split_exp(x.clamp(-104.0, 89.0), 2 * 127)
    if (target := Target.current()) is not None and target.scales_floats:
        return (fraction + 1.0).apply("tirx.ldexp", word - (_ROUNDED_ZERO + 2 * 127))
    # 2^n is applied in two halves, so that overflow and gradual underflow come out right.
    half = word >> 1
    first, second = ((exponent << 23).bits(FLOAT32) for exponent in (half, word - half))
    return (fraction * first + first) * second


def expm1(x: Number) -> Number:
    fraction, word = _split_exp(x.clamp(-20.0, 89.0), 127 - 1)
    half_scale = (word << 23).bits(FLOAT32)
    result = (fraction * half_scale + (half_scale - 0.5)) * 2.0
    return result.unless(abs(x) < 2.0**-24, x)


def _split_exponent(x: Number) -> tuple[Number, Number]:
    """`(m, e)` with `x = m * 2^e` and m between sqrt(1/2) and sqrt(2), for a normal positive x."""
    format = _FORMATS[x.type]
    word = x.bits(format.word)
    exponent = (word - format.root_half) >> format.fraction_bits
    mantissa = (word - (exponent << format.fraction_bits)).bits(x.type)
    return mantissa, exponent.to(INT32).to(x.type)


def log(x: Number) -> Number:
    tiny = x < 2.0**-126
    mantissa, exponent = _split_exponent(x.unless(tiny, x * 2.0**23))
    exponent = exponent.unless(tiny, exponent - 23.0)
    f = mantissa - 1.0
    square = f * f
    result = _polynomial(f, _LOG) * f * square + exponent * _LN2_LOW - square * 0.5 + f + exponent * _LN2_HIGH
    result = x.unless(x < math.inf, result)
    return result.unless(x < 0.0, math.nan).unless(x.equals(0.0), -math.inf)


def log1p(x: Number) -> Number:
    """The logarithm of the rounded sum is corrected by what the rounding lost."""
    total = x + 1.0
    logarithm = log(total)
    corrected = logarithm + (x - (total - 1.0)) / total
    return logarithm.unless(abs(logarithm) < math.inf, corrected).unless(x.equals(0.0), x)


def _sine(x: Number, name: str, phase: float) -> Number:
    """`sin(x + phase * pi)`. The C library, which has it as `name`, takes angles too large to reduce here."""
    wide = x.to(FLOAT64)
    turns, word = _round(wide * (1 / math.pi) + phase if phase else wide * (1 / math.pi))
    if phase:
        turns = turns - phase
    r = (wide - turns * _PI_HIGH - turns * _PI_LOW).to(FLOAT32)
    square = r * r
    size = _polynomial(square, _SIN) * square * r + r
    result = (size.bits(INT32) ^ (word.to(INT32) << 31)).bits(FLOAT32)
    return result.unless_any(
        abs(x) > _LARGEST_ANGLE, lambda emitter: Number(wide.value, emitter).apply(name).to(FLOAT32)
    )


def sin(x: Number) -> Number:
    return _sine(x, "math.sin", 0).unless(x.equals(0.0), x)


def cos(x: Number) -> Number:
    return _sine(x, "math.cos", 0.5)


def tanh(x: Number) -> Number:
    size = abs(x)
    square = x * x
    small = _polynomial(square, _TANH) * square * size + size
    large = 1.0 - 2.0 / (exp(size + size) + 1.0)
    return large.unless(size < 0.625, small).apply("math.copysign", x)


def erf(x: Number) -> Number:
    size = abs(x).apply("arith.minimumf", 4.0)
    small = _polynomial(size * size, _ERF) * size + size
    exponent = _polynomial(size, _ERFC)
    n, word = _round(exponent)
    r = exponent - n
    large = 1.0 - ((_polynomial(r, _EXP2) * r + 1.0).bits(INT32) + (word << 23)).bits(FLOAT32)
    return small.unless(size > 0.875, large).apply("math.copysign", x)


def erf_beside_one(x: Number) -> Number:
    """Its error is small beside 1, but not beside a small result."""
    size = abs(x).apply("arith.minimumf", 4.0)
    exponent = _polynomial(size, _WHOLE_ERFC) * size
    n, word = _round(exponent, 127)
    r = exponent - n
    complement = (_polynomial(r, _EXP2) * r + 1.0) * (word << 23).bits(FLOAT32)
    return (1.0 - complement).apply("math.copysign", x)


def sigmoid(x: Number) -> Number:
    if x.type is not FLOAT32:
        decay = (-abs(x)).apply("math.exp")
        return decay.unless(x > 0.0, 1.0) / (decay + 1.0)
    # Both sides of 1 / (1 + exp(-x)) are scaled down, so that the exponential cannot overflow.
    fraction, word = _split_exp(-x.clamp(-104.0, 18.0), 127 - 32)
    scale = (word << 23).bits(FLOAT32)
    return 2.0**-32 / (fraction * scale + scale + 2.0**-32)


def power(x: Number, y: Number) -> Number:
    """2^(y * log2|x|) in double precision, where the series converge with bits to spare."""
    size = abs(x)
    mantissa, exponent = _split_exponent(size.to(FLOAT64))
    s = (mantissa - 1.0) / (mantissa + 1.0)
    logarithm = _polynomial(s * s, [2 / math.log(2) / n for n in range(13, 0, -2)]) * s + exponent
    logarithm = size.to(FLOAT64).unless(size < math.inf, logarithm).unless(size.equals(0.0), -math.inf)
    product = (logarithm * y.to(FLOAT64)).clamp(-200.0, 200.0)
    n, word = _round(product)
    series = _polynomial(product - n, [math.log(2) ** k / math.factorial(k) for k in range(8, -1, -1)])
    scale = ((word + 1023) << 52).bits(FLOAT64)
    result = (series * scale).to(FLOAT32).unless(size.equals(1.0) & y.equals(y), 1.0)
    fraction = abs(y - y.apply("math.trunc")) > 0.0
    half = y * 0.5
    odd = abs(half - half.apply("math.trunc")).equals(0.5)
    result = result.unless(odd, result.apply("math.copysign", x))
    result = result.unless(fraction & (x < 0.0) & (x > -math.inf), math.nan)
    return result.unless(y.equals(0.0) | x.equals(1.0), 1.0)
