"""Converts between the codes of the stored types and numbers, by integer arithmetic."""

from __future__ import annotations

import math
from typing import NamedTuple

from xtir.dialects.relax.stages import F, Term, cast
from xtir.dialects.support import dtypes
from xtir.dialects.support.dtypes import FLOAT32, FLOAT64, INT32, INT64, DType

ROUND_MODES = ("up", "down", "nearest")
_POWERS_OF_TWO = "float8_e8m0fnu"
_NAN_POWER = 0xFF


class _Format(NamedTuple):
    """A sign, an exponent and a fraction. The codes given here have no sign."""

    fraction_bits: int
    bias: int
    largest: int
    infinity: int | None = None
    nan: int | None = None
    """The one that is written. It may be the sign bit, and then there is no negative zero."""


_FORMATS = {
    "float8_e4m3fn": _Format(3, 7, 0x7E, nan=0x7F),
    "float8_e4m3fnuz": _Format(3, 8, 0x7F, nan=0x80),
    "float8_e5m2": _Format(2, 15, 0x7B, infinity=0x7C, nan=0x7E),
    "float8_e5m2fnuz": _Format(2, 16, 0x7F, nan=0x80),
    "float6_e2m3fn": _Format(3, 1, 0x1F),
    "float6_e3m2fn": _Format(2, 3, 0x1F),
    "float4_e2m1fn": _Format(1, 1, 0x7),
}


class _Wide(NamedTuple):
    """A float type that is computed with."""

    fraction_bits: int
    bias: int
    integer: DType


_WIDE = {FLOAT32: _Wide(23, 127, INT32), FLOAT64: _Wide(52, 1023, INT64)}


def holds_integers(dtype: DType) -> bool:
    """Whether a stored type is one of integers."""
    return "int" in dtype.name


def integer_limits(dtype: DType) -> tuple[int, int]:
    """Of a stored type of integers."""
    low = -(1 << dtype.bits - 1) if dtype.name.startswith("int") else 0
    return low, low + (1 << dtype.bits) - 1


def field(word: Term, offset: Term | int, bits: int, is_signed: bool) -> Term:
    """The integer in some bits of an int32."""
    if is_signed:
        return F.shift_right(F.shift_left(word, 32 - bits - offset), 32 - bits)
    return F.shift_right(word, offset) & (1 << bits) - 1


def _decoded_power(code: Term) -> Term:
    wide = _WIDE[FLOAT32]
    # The least power is subnormal in float32.
    bits = F.max(F.shift_left(code, wide.fraction_bits), 1 << wide.fraction_bits - 1)
    return F.Select(F.EQ(code, _NAN_POWER), math.nan, F.from_bits(bits))


def _decoded_float(code: Term, dtype: DType) -> Term:
    format = _FORMATS[dtype.name]
    wide = _WIDE[FLOAT32]
    sign_bit = 1 << dtype.bits - 1
    unsigned = code & sign_bit - 1
    rebiased = unsigned + (wide.bias - format.bias << format.fraction_bits)
    normal = F.from_bits(F.shift_left(rebiased, wide.fraction_bits - format.fraction_bits))
    subnormal = cast(unsigned, FLOAT32) * 2.0 ** (1 - format.bias - format.fraction_bits)
    magnitude = F.Select(unsigned < 1 << format.fraction_bits, subnormal, normal)
    if format.nan == sign_bit:
        magnitude = F.Select(F.EQ(code, sign_bit), math.nan, magnitude)
    elif format.nan is not None:
        magnitude = F.Select(unsigned > format.largest, math.nan, magnitude)
    if format.infinity is not None:
        magnitude = F.Select(F.EQ(unsigned, format.infinity), math.inf, magnitude)
    return F.Select(F.EQ(code & sign_bit, 0), magnitude, -magnitude)


def decoded(element: Term, dtype: DType) -> Term:
    """An element of a stored type, exactly, as an int32 or a float32."""
    code = cast(F.code(element), INT32)
    if holds_integers(dtype):
        return field(code, 0, dtype.bits, integer_limits(dtype)[0] < 0)
    if dtype.name == _POWERS_OF_TWO:
        return _decoded_power(code)
    return _decoded_float(code, dtype)


def _power_code(x: Term, wide: _Wide, saturate: bool, round_mode: str) -> Term:
    magnitude = F.abs(x)
    least = 2.0**-127
    # Scaling the small ones makes all powers normal.
    is_small = magnitude < 1
    bits = F.float_bits(F.Select(is_small, magnitude * 2, magnitude))
    whole = 1 << wide.fraction_bits
    raised = bits + {"up": whole - 1, "down": 0, "nearest": whole // 2}[round_mode]
    exponent = F.shift_right(raised, wide.fraction_bits) - cast(is_small, wide.integer)
    code = exponent + (127 - wide.bias)
    if saturate:
        code = F.Select(magnitude < least, 0, F.min(code, _NAN_POWER - 1))
    else:
        code = F.Select(magnitude < least, _NAN_POWER, F.min(code, _NAN_POWER))
    return F.Select(F.isnan(x), _NAN_POWER, code)


def _float_code(x: Term, wide: _Wide, dtype: DType, saturate: bool) -> Term:
    format = _FORMATS[dtype.name]
    sign_bit = 1 << dtype.bits - 1
    magnitude = F.abs(x)
    bits = F.float_bits(magnitude)
    dropped = wide.fraction_bits - format.fraction_bits
    is_odd = F.shift_right(bits, dropped) & 1
    rounded = F.shift_right(bits + is_odd + ((1 << dropped - 1) - 1), dropped)
    normal = rounded - (wide.bias - format.bias << format.fraction_bits)
    subnormal = cast(F.round(magnitude * 2.0 ** (format.bias - 1 + format.fraction_bits)), wide.integer)
    unsigned = F.Select(magnitude < 2.0 ** (1 - format.bias), subnormal, normal)

    too_large = format.largest
    if not saturate:
        too_large = format.infinity or format.nan or format.largest
    unsigned = F.Select(unsigned > format.largest, too_large, unsigned)
    is_negative = F.float_bits(x) < 0
    if format.nan is None:  # a zero of the other sign, as in ml_dtypes
        return F.Select(
            F.isnan(x), F.Select(is_negative, 0, sign_bit), unsigned | _sign(is_negative, sign_bit)
        )
    unsigned = F.Select(F.isnan(x), format.nan, unsigned)
    if format.nan == sign_bit:
        is_negative = is_negative & F.NE(unsigned, 0)
    return unsigned | _sign(is_negative, sign_bit)


def _sign(is_negative: Term, sign_bit: int) -> Term:
    return F.Select(is_negative, sign_bit, 0)


def _integer_code(x: Term, source: DType, dtype: DType, saturate: bool) -> Term:
    low, high = integer_limits(dtype)
    whole = cast(x, INT32)
    if saturate:
        if not source.is_float:  # by way of a float, a long integer saturates too
            whole = cast(cast(x, FLOAT32), INT32)
        whole = F.min(F.max(whole, low), high)
    elif source.is_float:
        whole = F.Select((whole >= low) & (whole <= high), whole, 0)
    return whole & (1 << dtype.bits) - 1


def encoded(x: Term, source: DType, dtype: DType, saturate: bool, round_mode: str) -> Term:
    """A number of type `source` as an element of the stored type `dtype`."""
    # The number must not be rounded twice.
    computed = FLOAT32 if source is FLOAT32 or source.bits <= 16 else FLOAT64
    if holds_integers(dtype):
        code = _integer_code(x, source, dtype, saturate)
    elif dtype.name == _POWERS_OF_TWO:
        code = _power_code(cast(x, computed), _WIDE[computed], saturate, round_mode)
    else:
        code = _float_code(cast(x, computed), _WIDE[computed], dtype, saturate)
    return F.coded(cast(code, dtypes.UINT8))
