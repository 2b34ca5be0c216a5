"""PTX's arithmetic on integers and bits where that differs from NumPy's."""

from __future__ import annotations

import numpy as np

from xtir.backends.emulator.floats import bits_of
from xtir.dialects.executor.operations import Array

_LOW_WORD = np.uint64(0xFFFFFFFF)


def width_of(value: Array) -> int:
    return value.itemsize * 8


def wide_product(a: Array, b: Array) -> Array:
    return np.multiply(a, b, dtype=f"{a.dtype.kind}{2 * a.itemsize}")


def high_product(a: Array, b: Array) -> Array:
    if a.itemsize < 8:
        return (wide_product(a, b) >> width_of(a)).astype(a.dtype)
    a_high, a_low = np.divmod(bits_of(a), 1 << 32)
    b_high, b_low = np.divmod(bits_of(b), 1 << 32)
    first = a_high * b_low + (a_low * b_low >> 32)
    second = a_low * b_high + (first & _LOW_WORD)
    high = (a_high * b_high + (first >> 32) + (second >> 32)).view(a.dtype)
    if a.dtype.kind == "i":
        return high - np.where(a < 0, b, 0) - np.where(b < 0, a, 0)
    return high


def divide(a: Array, b: Array) -> Array:
    """Toward zero."""
    return (a - np.fmod(a, b)) // b


def _amount(value: Array, amount: Array) -> Array:
    """NumPy shifts all the bits out at the full width, as PTX does from there on."""
    return np.minimum(amount, width_of(value)).astype(value.dtype)


def shift_left(value: Array, amount: Array) -> Array:
    return value << _amount(value, amount)


def shift_right(value: Array, amount: Array) -> Array:
    return value >> _amount(value, amount)


def joined(low: Array, high: Array) -> Array:
    return low.astype(np.uint64) | high.astype(np.uint64) << 32


def funnel_shift(low: Array, high: Array, amount: Array, is_left: bool, clamps: bool) -> Array:
    amount = np.minimum(amount, 32) if clamps else amount & 31
    if is_left:
        return (joined(low, high) << amount >> 32).astype(np.uint32)
    return (joined(low, high) >> amount).astype(np.uint32)


def _field_mask(like: Array, length: Array) -> Array:
    return ~shift_left(~np.zeros(1, like.dtype), length & 255)


def extract_field(value: Array, start: Array, length: Array) -> Array:
    mask = _field_mask(value, length)
    field = shift_right(value, start & 255) & mask
    if value.dtype.kind == "u":
        return field
    sign = shift_right(value, (start & 255) + (length & 255) - 1) & 1
    is_negative = (sign != 0) & (length & 255 != 0)
    return np.where(is_negative, field | ~mask, field)


def insert_field(field: Array, value: Array, start: Array, length: Array) -> Array:
    mask = shift_left(_field_mask(value, length), start & 255)
    return value & ~mask | shift_left(field, start & 255) & mask


def count_ones(value: Array) -> Array:
    return np.bitwise_count(bits_of(value)).astype(np.uint32)


def leading_zeros(value: Array) -> Array:
    smeared = bits_of(value)
    for amount in (1, 2, 4, 8, 16, 32):
        smeared = smeared | smeared >> amount
    return width_of(value) - count_ones(smeared)


def reversed_bits(value: Array) -> Array:
    bits = np.unpackbits(value.byteswap().view(np.uint8))
    return np.packbits(bits, bitorder="little").view(value.dtype)


def permute_bytes(low: Array, high: Array, selectors: Array) -> Array:
    """Four bits choose each byte. The highest of them asks for its sign in all eight bits."""
    source = joined(low, high)
    result = np.zeros(1, np.uint32)
    for place in range(4):
        selector = selectors >> 4 * place
        byte = (source >> (selector & 7) * 8).astype(np.uint32) & 255
        byte = np.where(selector & 8 != 0, (byte >> 7) * 255, byte)
        result = result | byte << 8 * place
    return result


def by_truth_table(a: Array, b: Array, c: Array, table: Array) -> Array:
    result = np.zeros(1, a.dtype)
    for row in range(8):
        if table[0] >> row & 1:
            result = result | (a if row & 4 else ~a) & (b if row & 2 else ~b) & (c if row & 1 else ~c)
    return result


def dot_of_bytes(a: Array, b: Array, total: Array) -> Array:
    """The bytes are signed if their word is."""
    left = np.ascontiguousarray(a).view(f"{a.dtype.kind}1").reshape(-1, 4)
    right = np.ascontiguousarray(b).view(f"{b.dtype.kind}1").reshape(-1, 4)
    products = np.multiply(left, right, dtype=np.int32)
    return total + products.sum(1, dtype=np.int32).view(total.dtype)


def with_carry(a: Array, b: Array, carry: Array, subtracts: bool) -> tuple[Array, Array]:
    """The sum or the difference, and whether it carries or borrows."""
    a = bits_of(a)
    b = bits_of(b)
    if subtracts:
        return a - b - carry, (a < b) | (carry & (a == b))
    total = a + b + carry
    return total, (total < a) | (carry & (total == a))
