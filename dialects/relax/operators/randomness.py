"""Random tensors. An element follows from the seed and its place alone, by Threefry-2x32 with 20 rounds."""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence

from xtir.dialects.index import Expr
from xtir.dialects.relax.operator import operator
from xtir.dialects.relax.operators.layout import flattened_index
from xtir.dialects.relax.stages import Dims, F, Tensor, Term, Value, accumulator, cast, compute, require
from xtir.dialects.support.dtypes import DTYPES, FLOAT32, FLOAT64, INT32, DType

_WORD = DTYPES["uint32"]
_ROTATIONS = (13, 15, 26, 6, 17, 29, 16, 24)
_KEY_PARITY = 0x1BD11BDA
_ROUNDS = 20
_SIGNIFICAND_BITS = {"bfloat16": 8, "float16": 11, "float32": 24, "float64": 53}


def _threefry(key: Sequence[Value], counter: Expr) -> tuple[Term, Term]:
    """Two random words, for a key of two words."""
    low, high = (cast(word, _WORD) for word in key)
    keys = (low, high, F.bitwise_xor(F.bitwise_xor(low, high), _KEY_PARITY))
    first = cast(counter, _WORD) + low
    second = cast(F.shift_right(counter, 32), _WORD) + high
    for number in range(_ROUNDS):
        rotation = _ROTATIONS[number % 8]
        first += second
        second = F.bitwise_xor(F.shift_left(second, rotation) | F.shift_right(second, 32 - rotation), first)
        if number % 4 == 3:
            injection = number // 4 + 1
            first += keys[injection % 3]
            second += keys[(injection + 1) % 3] + injection
    return first, second


def _derived_key(key: Sequence[Value], number: Expr) -> list[Value]:
    words = compute("key", [2], _WORD, lambda i: F.Select(F.EQ(i, 0), *_threefry(key, number)))
    return [words[0], words[1]]


def _generator(seed: int, stream: Dims, shape: Dims) -> Callable[[Dims], tuple[Term, Term]]:
    """Gives the 64 bits of an element, whose counter is its row-major position."""
    key: list[Value] = [seed % (1 << 32), (seed >> 32) % (1 << 32)]
    for number in stream:
        key = _derived_key(key, number)
    return lambda indices: _threefry(key, flattened_index(indices, shape))


def _fraction(word: Term, bits: int, dtype: DType) -> Term:
    """The highest `bits` of a word, as a number from 0 up to 1."""
    return cast(cast(F.shift_right(word, 32 - bits), INT32), dtype) * 2.0**-bits


def _sine(angle: Term, dtype: DType) -> Term:
    """Of at most a right angle. In float32 it is Taylor's polynomial, which vectorizes."""
    if dtype is FLOAT64:
        return F.sin(angle)
    factor = cast(1, dtype)
    for power in range(11, 1, -2):
        factor = 1 - factor * angle * angle * (1 / (power * (power - 1)))
    return angle * factor


def _check_dtype(dtype: DType) -> None:
    require(dtype.name in _SIGNIFICAND_BITS, f"dtype must be a float of 16 bits or more, not {dtype}")


@operator()
def random_uniform(
    shape: Dims, seed: int, low: float = 0.0, high: float = 1.0, dtype: DType = FLOAT32, stream: Dims = ()
) -> Tensor:
    """From `low` up to `high`. Every call, on any target, gives the same numbers for one seed.

    Other sizes in `stream`, such as the step of a loop, give other numbers.
    """
    _check_dtype(dtype)
    words = _generator(seed, stream, shape)

    def element(*i: Expr) -> Term:
        first, second = words(i)
        if dtype is FLOAT64:
            fraction = _fraction(first, 27, dtype) + _fraction(second, 26, dtype) * 2.0**-27
        else:
            fraction = _fraction(first, _SIGNIFICAND_BITS[dtype.name], FLOAT32)
        return fraction * (high - low) + low

    return compute("uniform", shape, dtype, element)


@operator()
def random_normal(
    shape: Dims, seed: int, mean: float = 0.0, std: float = 1.0, dtype: DType = FLOAT32, stream: Dims = ()
) -> Tensor:
    """By Box and Muller's transform. `seed` and `stream` are as in `random_uniform`."""
    _check_dtype(dtype)
    words = _generator(seed, stream, shape)
    wide = accumulator(dtype)

    def element(*i: Expr) -> Term:
        first, second = words(i)
        radius = F.sqrt(F.log(_fraction(first, 31, wide) + 2.0**-32) * -2)
        return radius * _sine((_fraction(second, 31, wide) - 0.5) * math.pi, wide) * std + mean

    return compute("normal", shape, dtype, element)
