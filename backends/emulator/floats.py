"""PTX's types, and its arithmetic on floats where that differs from NumPy's."""

from __future__ import annotations

from functools import cache

import numpy as np

from xtir.dialects.executor.operations import Array
from xtir.dialects.support import dtypes

ROUNDINGS = ("rn", "rz", "rm", "rp")
_KINDS = {"b": "u", "u": "u", "s": "i", "f": "f"}
_SPLITTER = 2.0**27 + 1


@cache
def numpy_type(type: str) -> np.dtype:
    """A pair of numbers in one register counts as its bits."""
    if type == "pred":
        return np.dtype(np.bool_)
    if type.endswith("x2"):
        return np.dtype(f"u{2 * numpy_type(type.removesuffix('x2')).itemsize}")
    if type == "bf16":
        return dtypes.named("bfloat16").numpy
    if type == "tf32":
        return np.dtype(np.float32)
    return np.dtype(f"{_KINDS[type[0]]}{int(type[1:]) // 8}")


def is_float(type: str) -> bool:
    return type.startswith(("f", "bf", "tf"))


def bits_of(value: Array) -> Array:
    return value.view(f"u{value.itemsize}")


def flushed(value: Array) -> Array:
    """With zero in the place of each subnormal float32."""
    if value.dtype != np.float32:
        return value
    return np.where(abs(value) < np.finfo(np.float32).tiny, np.copysign(np.float32(0), value), value)


def saturated(value: Array) -> Array:
    """Between 0 and 1; NaN gives 0."""
    return np.fmin(np.fmax(value.astype(np.float64), 0), 1).astype(value.dtype)


def rounded(value: Array, type: np.dtype, rounding: str, error: Array | float = 0.0) -> Array:
    """The number `value + error` in `type`. `value` is the float64 that is nearest to it."""
    nearest = value.astype(type)
    if rounding == "rn":
        return nearest
    back = nearest.astype(np.float64)
    is_above = (back > value) | ((back == value) & (error < 0))
    is_below = (back < value) | ((back == value) & (error > 0))
    if rounding == "rz":
        is_above &= back > 0
        is_below &= back < 0
    infinity = np.array(np.inf, type)
    result = nearest
    if rounding != "rp":
        result = np.where(is_above, np.nextafter(nearest, -infinity), result)
    if rounding != "rm":
        result = np.where(is_below, np.nextafter(nearest, infinity), result)
    return result


def _finite(error: Array) -> Array:
    return np.where(np.isfinite(error), error, 0)


def _sum_and_error(a: Array, b: Array) -> tuple[Array, Array]:
    total = a + b
    from_b = total - a
    return total, _finite((a - (total - from_b)) + (b - from_b))


def _halves(value: Array) -> tuple[Array, Array]:
    """Two numbers of 26 bits each, whose products are exact."""
    scaled = value * _SPLITTER
    high = scaled - (scaled - value)
    return high, value - high


def _product_and_error(a: Array, b: Array) -> tuple[Array, Array]:
    product = a * b
    a_high, a_low = _halves(a)
    b_high, b_low = _halves(b)
    error = (a_high * b_high - product) + a_high * b_low + a_low * b_high + a_low * b_low
    return product, _finite(error)


def add(a: Array, b: Array, rounding: str) -> Array:
    if rounding == "rn":
        return a + b
    total, error = _sum_and_error(a.astype(np.float64), b.astype(np.float64))
    return rounded(total, a.dtype, rounding, error)


def multiply(a: Array, b: Array, rounding: str) -> Array:
    if rounding == "rn":
        return a * b
    product, error = _product_and_error(a.astype(np.float64), b.astype(np.float64))
    return rounded(product, a.dtype, rounding, error)


def fused_multiply_add(a: Array, b: Array, c: Array, rounding: str) -> Array:
    """The functions of libdevice rely on the product being exact, in float64 too."""
    if a.dtype == np.float64:
        product, product_error = _product_and_error(a, b)
        total, sum_error = _sum_and_error(product, c)
        errors = product_error + sum_error
        corrected, error = _sum_and_error(total, errors)
        return rounded(np.where(errors == 0, total, corrected), a.dtype, rounding, error)
    product = np.multiply(a, b, dtype=np.float64)
    if rounding == "rn":
        return (product + c).astype(a.dtype)
    total, error = _sum_and_error(product, c.astype(np.float64))
    return rounded(total, a.dtype, rounding, error)


def extreme(a: Array, b: Array, is_maximum: bool, keeps_nan: bool) -> Array:
    """-0.0 is less than 0.0."""
    if is_maximum:
        result = np.maximum(a, b) if keeps_nan else np.fmax(a, b)
        of_equals = bits_of(a) & bits_of(b)
    else:
        result = np.minimum(a, b) if keeps_nan else np.fmin(a, b)
        of_equals = bits_of(a) | bits_of(b)
    return np.where(a == b, of_equals.view(a.dtype), result)
