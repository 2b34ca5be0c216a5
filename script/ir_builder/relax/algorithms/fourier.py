"""Discrete Fourier transforms. A last axis holds a real part alone, or a real and an imaginary one."""

from __future__ import annotations

import math
from collections.abc import Iterator
from contextlib import contextmanager
from functools import partial
from typing import Any, NamedTuple

import numpy as np

from xtir.dialects.index import Expr, const, minimum
from xtir.dialects.index.expr import product
from xtir.dialects.relax import sizes, stages
from xtir.dialects.relax.stages import accumulator, axis_of, expect, has_rank, has_shape, holding, require
from xtir.script.ir_builder import tirx as T
from xtir.script.ir_builder.relax import expr
from xtir.script.ir_builder.relax.algorithms.procedures import (
    Buffer,
    Local,
    block,
    call_procedure,
    checking,
    described,
    scratch,
    typed,
    when,
)
from xtir.script.ir_builder.relax.expr import Var
from xtir.script.ir_builder.relax.operators import FUNCTIONS
from xtir.script.ir_builder.sizes import to_size
from xtir.script.ir_builder.tirx.expr import Operand, PrimExpr

_LONGEST_PRODUCT = 512
"""Up to this length, a product with the transform's matrix is faster than butterflies."""
_WORKERS = 64
"""So many rows are transformed at a time, each in memory of its own."""


class _Complex(NamedTuple):
    real: PrimExpr
    imag: PrimExpr

    def plus(self, other: _Complex) -> _Complex:
        return _Complex(self.real + other.real, self.imag + other.imag)

    def minus(self, other: _Complex) -> _Complex:
        return _Complex(self.real - other.real, self.imag - other.imag)

    def times(self, other: _Complex) -> _Complex:
        real = self.real * other.real - self.imag * other.imag
        return _Complex(T.bind(real), T.bind(self.real * other.imag + self.imag * other.real))

    def conjugate(self) -> _Complex:
        return _Complex(self.real, -self.imag)


def _zero() -> _Complex:
    return _Complex(T.float64(0), T.float64(0))


def _root(half_turns: PrimExpr, parts: PrimExpr) -> _Complex:
    """`exp(-i pi half_turns / parts)`."""
    angle = T.bind(T.cast(half_turns, "float64") / T.cast(parts, "float64") * T.float64(-math.pi))
    return _Complex(T.cos(angle), T.sin(angle))


class _Vector:
    """Complex numbers along the last axis but one of a buffer, which are computed on in float64."""

    def __init__(self, buffer: Buffer, *row: Operand) -> None:
        self._buffer = buffer
        self._row = row
        self._parts = range(to_size(buffer.shape[-1]).offset)

    def __getitem__(self, place: Operand) -> _Complex:
        parts = [T.bind(self._buffer[*self._row, place, part], "float64") for part in self._parts]
        return _Complex(parts[0], parts[1] if len(parts) == 2 else T.float64(0))

    def __setitem__(self, place: Operand, value: _Complex) -> None:
        for part in self._parts:
            self._buffer[*self._row, place, part] = T.cast(value[part], self._buffer.dtype)


@contextmanager
def _pairs(size: PrimExpr, half: Local, roots: _Vector) -> Iterator[tuple[PrimExpr, PrimExpr, _Complex]]:
    """The two places and the root of each butterfly that spans `half` elements."""
    span = T.bind(half.value)
    groups = T.bind(size // (span * 2))
    with T.serial(groups) as group, T.serial(span) as offset:
        first = group * span * 2 + offset
        yield first, first + span, roots[offset * groups]


def _forward(vector: _Vector, size: PrimExpr, roots: _Vector) -> None:
    """The transform of a power of two, in place. It leaves the bits of each index reversed."""
    half = Local("half", size // 2)
    with T.While(half.value > 0):
        with _pairs(size, half, roots) as (first, second, root):
            a, b = vector[first], vector[second]
            vector[first] = a.plus(b)
            vector[second] = a.minus(b).times(root)
        half.value //= 2


def _backward(vector: _Vector, size: PrimExpr, roots: _Vector) -> None:
    """Undoes `_forward`, but for a factor of `size`."""
    half = Local("half", 1)
    with T.While(half.value < size):
        with _pairs(size, half, roots) as (first, second, root):
            a, b = vector[first], vector[second].times(root.conjugate())
            vector[first] = a.plus(b)
            vector[second] = a.minus(b)
        half.value *= 2


def _is_power_of_two(length: PrimExpr) -> PrimExpr:
    return (length & (length - 1)) == 0


def _butterfly_size(length: PrimExpr) -> PrimExpr:
    """`length` if it is a power of two, and else one that has room for a convolution. It is below 4 times."""
    size = Local("size", 1)
    with T.While(size.value < T.Select(_is_power_of_two(length), length, length * 2 - 1)):
        size.value *= 2
    return T.bind(size.value)


class _Butterflies:
    """Transforms of one length. One that is no power of two becomes a convolution, by Bluestein's method."""

    def __init__(self, length: PrimExpr) -> None:
        self._length = length
        self._roots = _Vector(scratch("roots", [length * 2, 2], "float64"))
        self._chirp = _Vector(scratch("chirp", [length, 2], "float64"))
        self._filter = _Vector(scratch("filter", [length * 4, 2], "float64"))
        self._reversed = scratch("reversed", [length], "int64")
        with block("tables", 1):
            self._fill_tables()

    def _fill_tables(self) -> None:
        length = self._length
        size = _butterfly_size(length)
        with T.serial(size // 2) as k:
            self._roots[k] = _root(k * 2, size)
        with T.If(_is_power_of_two(length)):
            with T.Then():
                self._reversed[0] = T.int64(0)
                with T.serial(1, length) as k:
                    self._reversed[k] = self._reversed[k // 2] // 2 + k % 2 * (length // 2)
            with T.Else():
                with T.serial(size) as k:
                    self._filter[k] = _zero()
                with T.serial(length) as k:
                    self._chirp[k] = _root(k * k % (length * 2), length)
                    self._filter[k] = self._chirp[k].conjugate()
                    self._filter[(size - k) % size] = self._chirp[k].conjugate()
                _forward(self._filter, size, self._roots)

    def transform(self, work: _Vector) -> None:
        """In place, in a vector with room for four times the length."""
        length = self._length
        size = _butterfly_size(length)
        with T.If(_is_power_of_two(length)):
            with T.Then():
                _forward(work, size, self._roots)
                with T.serial(length) as k:
                    other = T.bind(self._reversed[k])
                    with when(k < other):
                        work[k], work[other] = work[other], work[k]
            with T.Else():
                with T.serial(length) as k:
                    work[k] = work[k].times(self._chirp[k])
                with T.serial(length, size) as k:
                    work[k] = _zero()
                _forward(work, size, self._roots)
                with T.serial(size) as k:
                    work[k] = work[k].times(self._filter[k])
                _backward(work, size, self._roots)
                with T.serial(length) as k:
                    work[k] = _scaled(work[k].times(self._chirp[k]), size)


def _scaled(value: _Complex, divisor: PrimExpr) -> _Complex:
    factor = T.float64(1) / T.cast(divisor, "float64")
    return _Complex(value.real * factor, value.imag * factor)


def _transform_rows(data: Buffer, length: Buffer, result: Buffer, *, inverse: bool, onesided: bool) -> None:
    """`length` is empty, and has the length as an extent. An inverse conjugates before and after."""
    rows, given, _ = data.shape
    n = length.shape[0]
    butterflies = _Butterflies(n)
    workers = T.min(rows, _WORKERS)
    memory = scratch("work", [workers, n * 4, 2], "float64")
    with block("rows", workers) as (worker,), T.serial(T.ceildiv(rows, _WORKERS)) as turn:
        row = turn * _WORKERS + worker
        with when(row < rows):
            source, work, target = _Vector(data, row), _Vector(memory, worker), _Vector(result, row)
            with T.serial(given, n) as k:
                work[k] = _zero()
            with T.serial(given) as k:
                work[k] = source[k].conjugate() if inverse else source[k]
                if inverse and onesided:
                    with when((k > 0) & (k * 2 < n)):
                        work[n - k] = source[k]
            butterflies.transform(work)
            with T.serial(result.shape[1]) as k:
                target[k] = _scaled(work[k].conjugate(), n) if inverse else work[k]


def _matrix(length: int, inverse: bool, onesided: bool) -> np.ndarray:
    """What each part of each element contributes to each part of each element of the transform."""
    whole, half = np.arange(length), np.arange(length // 2 + 1)
    sources = half if onesided and inverse else whole
    targets = half if onesided and not inverse else whole
    turns = np.outer(sources, targets) % length
    roots = np.exp(turns * (2j if inverse else -2j) * np.pi / length)
    on_axis = turns * 4 % length == 0
    roots[on_axis] = roots[on_axis].round()
    if inverse:
        roots /= length
    of_parts = np.stack([roots, roots * 1j], 1)
    if not (onesided and inverse):
        return np.stack([of_parts.real, of_parts.imag], -1)
    of_parts[1 : (length + 1) // 2] *= 2  # these stand for their conjugates too
    return of_parts.real


def _transformed(rows: Var, length: Expr, inverse: bool, onesided: bool) -> Var:
    """For a tensor of shape (rows, elements, parts), with no more elements than the transform reads."""
    x = described("data", rows)
    count, given, parts = x.shape
    result_length = length // 2 + 1 if onesided and not inverse else length
    shape = [count, sizes.simplified(result_length), const(1 if onesided and inverse else 2)]
    if length.terms or length.offset > _LONGEST_PRODUCT:
        body = partial(_transform_rows, inverse=inverse, onesided=onesided)
        operands = {"data": rows, "length": FUNCTIONS["zeros"]([length, 0], "int8")}
        return call_procedure("dft", body, operands, {"result": typed(shape, x.dtype)})
    wide = accumulator(x.dtype).name
    weights = _matrix(length.offset, inverse, onesided)[:, : parts.offset]
    if given != len(weights):
        rows = FUNCTIONS["nn.pad"](rows, [0, 0, 0, len(weights) - given, 0, 0])
    width = len(weights) * parts.offset
    matrix = expr.const(weights.reshape(width, -1), wide)
    flat = FUNCTIONS["reshape"](rows.astype(wide), [count, width], allowzero=True)
    found = FUNCTIONS["reshape"](FUNCTIONS["matmul"](flat, matrix), shape, allowzero=True)
    return found.astype(x.dtype.name)


def _check_parts(x: stages.Tensor, inverse: bool, onesided: bool) -> None:
    holding("floats", x)
    parts = x.shape[axis_of(x, -1)]
    require(parts == 1 or parts == 2, f"the last axis of {x} must have a real part, or two parts")
    require(inverse or not onesided or parts == 1, f"{x} must be real for a one-sided transform")


def dft(
    data: Any, length: object = None, axis: int = -2, inverse: bool = False, onesided: bool = False
) -> Var:
    """The data is cut or filled with zeros to `length`. A one-sided spectrum has `length // 2 + 1` elements.

    It takes O(n log n) steps for any length.
    """
    with checking("dft"):
        x = described("data", data)
        _check_parts(x, inverse, onesided)
        axis = axis_of(x, axis)
        require(axis < x.ndim - 1, "the last axis holds the parts of each number, and cannot be transformed")
        is_half_given = inverse and onesided
        if length is not None:
            size = to_size(length)
        else:
            size = (x.shape[axis] - 1) * 2 if is_half_given else x.shape[axis]
        expect(size - 1, "the length of a transform must be at least 1")
    given = sizes.simplified(minimum(x.shape[axis], size // 2 + 1 if is_half_given else size))
    if given != x.shape[axis]:
        data = FUNCTIONS["strided_slice"](data, [axis], [0], [given], assume_inbound=True)
    order = list(range(x.ndim))
    order[axis], order[-2] = order[-2], order[axis]

    def swapped(tensor: Var) -> Var:
        return tensor if axis == x.ndim - 2 else FUNCTIONS["permute_dims"](tensor, order)

    outer = [x.shape[number] for number in order[:-2]]
    rows = FUNCTIONS["reshape"](swapped(data), [product(outer), given, x.shape[-1]], allowzero=True)
    found = _transformed(rows, size, inverse, onesided)
    return swapped(FUNCTIONS["reshape"](found, [*outer, *found.ty.shape[1:]], allowzero=True))


def stft(signal: object, step: object, length: object, window: Any = None, onesided: bool = True) -> Var:
    """From (batch, samples, parts) to (batch, frames, frequencies, 2). The signal is not padded."""
    with checking("stft"):
        x = described("signal", signal)
        has_rank(x, 3)
        _check_parts(x, False, onesided)
        size = to_size(length)
        if window is not None:
            has_shape(described("window", window), [size])
    frames = FUNCTIONS["sliding_windows"](signal, size, to_size(step), 1)
    if window is not None:
        frames = frames * FUNCTIONS["reshape"](window, [size, 1], allowzero=True)
    return dft(frames, size, onesided=onesided)


NAMES = {function.__name__: function for function in (dft, stft)}
