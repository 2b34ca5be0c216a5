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
from xtir.dialects.relax.stages import Dims, F, Tensor, Term, compute, reduction
from xtir.dialects.support.dtypes import FLOAT32, aligned_empty
from xtir.passes.relax.support.winograd_guard import Tiling

_POINTS = {2: (0, 1, -1), 4: (0, 1, -1, 2, -0.5)}
"""For each side of a tile of results: where the polynomials are evaluated, besides at infinity."""
SIDES = tuple(_POINTS)
_WINDOWS_AT_ONCE = 512
"""So many are transformed together, in float64. Their results stay in the cache."""

Matrix = NDArray[np.float64]


class _Transforms(NamedTuple):
    """Toom and Cook's: a tile is `results @ ((weights @ window) * (data @ pixels))`."""

    data: Matrix
    weights: Matrix
    results: Matrix


@cache
def _transforms(side: int) -> _Transforms:
    points = np.array(_POINTS[side], float)

    def values(count: int) -> Matrix:
        return np.vstack([np.vander(points, count, increasing=True), np.eye(count)[-1]])

    others = [np.delete(points, n) for n in range(len(points))]
    data = [*(np.append(np.poly(roots)[::-1], 0) for roots in others), np.poly(points)[::-1]]
    scales = [*(np.prod(point - roots) for point, roots in zip(points, others)), 1]
    return _Transforms(np.array(data), values(3) / np.array(scales)[:, None], values(side).T)


def transformed(windows: NDArray[np.float32], side: int) -> relax.Array:
    matrix = _transforms(side).weights
    both_ways = np.kron(matrix, matrix)
    found = aligned_empty((side + 2, side + 2, *windows.shape[2:]), FLOAT32)
    source = windows.reshape(9, -1)
    target = found.reshape(len(both_ways), -1)
    for start in range(0, source.shape[1], _WINDOWS_AT_ONCE):
        part = slice(start, start + _WINDOWS_AT_ONCE)
        target[:, part] = both_ways @ source[:, part].astype("float64")
    return relax.Array(relax.TensorType.of(found.shape, FLOAT32), found)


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
    matrix = _transforms(side).data
    batch, *extents, channels = data.shape
    rows, columns = tiling.block
    widths: list[tuple[Expr, Expr]] = []
    for before, blocks, tiles, size in zip(tiling.before, tiling.blocks, tiling.block, extents):
        widths.append((before, blocks * tiles * side + 2 - size - before))
    source = padded(data, [(ZERO, ZERO), *widths, (ZERO, ZERO)], 0)
    blocks = [batch, *tiling.blocks]

    def column(n: Expr, down: Expr, across: Expr, y: Expr, a: Expr, x: Expr, c: Expr) -> Term:
        top = (down * rows + y) * side
        return _times(matrix, a, lambda r: source[n, top + r, across * columns * side + x, c])

    half = compute("columns", [*blocks, rows, side + 2, columns * side + 2, channels], FLOAT32, column)

    def element(*i: Expr) -> Term:
        *block, a, b, y, x, c = i
        return _times(matrix, b, lambda r: half[[*block, y, a, x * side + r, c]])

    return compute("spread", [*blocks, side + 2, side + 2, rows, columns, channels], FLOAT32, element)


def _products(data: Tensor, weights: Tensor) -> Tensor:
    def step(i: Dims, k: Dims) -> Term:
        *_, a, b, _, _, f = i
        return data[[*i[:-1], *k]] * weights[[a, b, *k, f]]

    shape = [*data.shape[:-1], weights.shape[-1]]
    return reduction("products", "sum", shape, [data.shape[-1]], FLOAT32, step)


def _gathered(sums: Tensor, unsafe: Tensor, direct: Tensor, side: int) -> Tensor:
    matrix = _transforms(side).results
    *blocks, span, _, rows, columns, filters = sums.shape

    def row(*i: Expr) -> Term:
        *block, y, a, x, j, f = i
        return _times(matrix, j, lambda r: sums[[*block, a, const(r), y, x, f]])

    half = compute("rows", [*blocks, rows, span, columns, side, filters], FLOAT32, row)

    def result(n: Expr, y: Expr, x: Expr, f: Expr) -> Term:
        def element(r: int) -> Term:
            block = [n, y // (rows * side), x // (columns * side)]
            return half[[*block, y // side % rows, const(r), x // side % columns, x % side, f]]

        fast = _times(matrix, y % side, element)
        return F.if_then_else(unsafe[n, y // side, x // side], direct[n, y, x, f], fast)

    return compute("gathered", direct.shape, FLOAT32, result)


def convolved(data: Tensor, weights: Tensor, unsafe: Tensor, direct: Tensor, tiling: Tiling) -> Tensor:
    """The first three axes of each stage are the batch and the blocks, which can be done one at a time."""
    return _gathered(_products(_spread(data, tiling), weights), unsafe, direct, tiling.side)
