"""Winograd's convolution as stages: it transforms tiles of data, multiplies, and transforms the sums back."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from functools import cache, reduce
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from xtir.dialects import relax
from xtir.dialects.index import ZERO, Expr, const
from xtir.dialects.relax.operators.layout import padded
from xtir.dialects.relax.stages import Dims, F, Tensor, Term, cast, compute, reduction
from xtir.dialects.support.dtypes import FLOAT32, INT16, INT32, aligned_empty
from xtir.passes.relax.support.winograd_guard import Tiling

_POINTS = {2: (0, 1, -1), 4: (0, 1, -1, 2, -0.5)}
"""For each side of a tile of results: where the polynomials are evaluated, besides at infinity."""
SIDES = tuple(_POINTS)
_WINDOWS_AT_ONCE = 512
"""So many are transformed together, in float64. Their results stay in the cache."""
_INTEGER_POINTS = (0, 1, -1, 2, -2)
INTEGER_SIDE = 4
_INTEGER_GAIN = 24
"""On each axis, so that no transform has a fraction."""
_LAST_GAIN = 8
"""The part of it that the last row takes with the results, as the weights would else leave 16 bits."""
_ODD_GAIN = 9
_GAIN_BITS = 6
"""The gain of both axes is `9 << 6`."""
LARGEST_INTEGER_SUM = (1 << 31 - _GAIN_BITS) - 1

Matrix = NDArray[np.float64 | np.int64]


class _Transforms(NamedTuple):
    """Toom and Cook's: a tile is `results @ ((weights @ window) * (data @ pixels))`."""

    data: Matrix
    weights: Matrix
    results: Matrix


@cache
def _toom_cook(side: int, places: tuple[float, ...]) -> _Transforms:
    points = np.array(places, float)

    def values(count: int) -> Matrix:
        return np.vstack([np.vander(points, count, increasing=True), np.eye(count)[-1]])

    others = [np.delete(points, n) for n in range(len(points))]
    data = [*(np.append(np.poly(roots)[::-1], 0) for roots in others), np.poly(points)[::-1]]
    scales = [*(np.prod(point - roots) for point, roots in zip(points, others)), 1]
    return _Transforms(np.array(data), values(3) / np.array(scales)[:, None], values(side).T)


@cache
def _integer_transforms() -> _Transforms:
    """They take bytes to 16 bits, and give the results times the gain."""
    data, weights, results = _toom_cook(INTEGER_SIDE, _INTEGER_POINTS)
    with_results = np.array([*[1] * len(_INTEGER_POINTS), _LAST_GAIN])
    scaled = data, weights * (_INTEGER_GAIN / with_results)[:, None], results * with_results
    return _Transforms(*(matrix.round().astype(int) for matrix in scaled))


def _without_gain(total: Term) -> Term:
    """A sum that has wrapped still has its low bits, and an odd factor has an inverse among those."""
    inverse = INT32.wrap(pow(_ODD_GAIN, -1, 1 << INT32.bits))
    return F.shift_right(total * inverse, _GAIN_BITS)


def _transforms(side: int, is_float: bool) -> _Transforms:
    return _toom_cook(side, _POINTS[side]) if is_float else _integer_transforms()


def transformed(windows: NDArray[np.float32 | np.int8], side: int) -> relax.Array:
    dtype = FLOAT32 if windows.dtype.kind == "f" else INT16
    matrix = _transforms(side, dtype.is_float).weights
    both_ways = np.kron(matrix, matrix)
    found = aligned_empty((side + 2, side + 2, *windows.shape[2:]), dtype)
    source = windows.reshape(9, -1)
    target = found.reshape(len(both_ways), -1)
    for start in range(0, source.shape[1], _WINDOWS_AT_ONCE):
        part = slice(start, start + _WINDOWS_AT_ONCE)
        target[:, part] = both_ways @ source[:, part].astype("float64")
    return relax.Array(relax.TensorType.of(found.shape, dtype), found)


def _weighted_sum(factors: Sequence[float], elements: Sequence[Term]) -> Term:
    terms = [x if factor == 1 else x * factor for factor, x in zip(factors, elements) if factor]
    return reduce(F.Add, terms)


def _times(matrix: Matrix, row: Expr, element: Callable[[int], Term]) -> Term:
    """One element of a matrix times a vector. Once the loop over `row` is unrolled, the selects are gone."""
    elements = [element(n) for n in range(matrix.shape[1])]
    *sums, chosen = [_weighted_sum(factors, elements) for factors in matrix.tolist()]
    for number, total in enumerate(sums):
        chosen = F.Select(F.EQ(row, number), total, chosen)
    return chosen


def _spread(data: Tensor, tiling: Tiling) -> Tensor:
    side = tiling.side
    dtype = FLOAT32 if data.dtype.is_float else INT16
    matrix = _transforms(side, dtype.is_float).data
    batch, *extents, channels = data.shape
    rows, columns = tiling.block
    widths: list[tuple[Expr, Expr]] = []
    for before, blocks, tiles, size in zip(tiling.before, tiling.blocks, tiling.block, extents):
        widths.append((before, blocks * tiles * side + 2 - size - before))
    source = padded(data, [(ZERO, ZERO), *widths, (ZERO, ZERO)], 0)
    blocks = [batch, *tiling.blocks]

    def column(n: Expr, down: Expr, across: Expr, y: Expr, a: Expr, x: Expr, c: Expr) -> Term:
        top = (down * rows + y) * side
        return _times(matrix, a, lambda r: cast(source[n, top + r, across * columns * side + x, c], dtype))

    half = compute("columns", [*blocks, rows, side + 2, columns * side + 2, channels], dtype, column)

    def element(*i: Expr) -> Term:
        *block, a, b, y, x, c = i
        return _times(matrix, b, lambda r: half[[*block, y, a, x * side + r, c]])

    return compute("spread", [*blocks, side + 2, side + 2, rows, columns, channels], dtype, element)


def _products(data: Tensor, weights: Tensor) -> Tensor:
    dtype = FLOAT32 if data.dtype.is_float else INT32

    def step(i: Dims, k: Dims) -> Term:
        *_, a, b, _, _, f = i
        return cast(data[[*i[:-1], *k]], dtype) * cast(weights[[a, b, *k, f]], dtype)

    shape = [*data.shape[:-1], weights.shape[-1]]
    return reduction("products", "sum", shape, [data.shape[-1]], dtype, step)


def _gathered(sums: Tensor, tiling: Tiling, finished: Callable[[Term, Dims], Term]) -> Tensor:
    side = tiling.side
    matrix = _transforms(side, sums.dtype.is_float).results
    *blocks, span, _, rows, columns, filters = sums.shape

    def row(*i: Expr) -> Term:
        *block, y, a, x, j, f = i
        return _times(matrix, j, lambda r: sums[[*block, a, const(r), y, x, f]])

    half = compute("rows", [*blocks, rows, span, columns, side, filters], sums.dtype, row)

    def result(n: Expr, y: Expr, x: Expr, f: Expr) -> Term:
        def element(r: int) -> Term:
            block = [n, y // (rows * side), x // (columns * side)]
            return half[[*block, y // side % rows, const(r), x // side % columns, x % side, f]]

        return finished(_times(matrix, y % side, element), (n, y, x, f))

    return compute("gathered", tiling.result, sums.dtype, result)


def convolved(data: Tensor, weights: Tensor, unsafe: Tensor, direct: Tensor, tiling: Tiling) -> Tensor:
    """The first three axes of each stage are the batch and the blocks, which can be done one at a time."""

    def guarded(fast: Term, place: Dims) -> Term:
        n, y, x, _ = place
        return F.if_then_else(unsafe[n, y // tiling.side, x // tiling.side], direct[place], fast)

    return _gathered(_products(_spread(data, tiling), weights), tiling, guarded)


def convolved_bytes(data: Tensor, weights: Tensor, tiling: Tiling) -> Tensor:
    """As `convolved`. It is exact if no result is larger than `LARGEST_INTEGER_SUM`."""
    return _gathered(_products(_spread(data, tiling), weights), tiling, lambda total, _: _without_gain(total))
