"""What the instructions of a warp compute, after the PTX ISA. Arrays have the axes (warp, lane, ...)."""

from __future__ import annotations

import numpy as np

from xtir.dialects.executor.operations import Array

_GROUP, _MEMBER = np.divmod(np.arange(32)[:, np.newaxis], 4)
"""For each lane, its group of four, and its place in that."""


def shuffle_source(kind: str, lane: Array, amount: Array, width: Array) -> Array:
    """The lane whose value `lane` gets. One that would leave its segment of `width` lanes keeps its own."""
    amount = amount & 31
    first = lane & -width
    if kind == "idx":
        return first | (amount & (width - 1))
    if kind == "up":
        return np.where(lane - amount >= first, lane - amount, lane)
    source = lane + amount if kind == "down" else lane ^ amount
    return np.where(source < first + width, source, lane)


def ldmatrix(rows: Array, transposed: bool) -> Array:
    """Lanes 8j to 8j + 7 hold the rows of matrix j. Each lane gets two 16-bit elements of each matrix."""
    matrices = np.ascontiguousarray(rows).view(np.uint16).reshape(-1, 4, 8, 8)
    if transposed:
        matrices = matrices.swapaxes(2, 3)
    pairs = matrices.reshape(-1, 4, 32, 2).swapaxes(1, 2)
    return np.ascontiguousarray(pairs).reshape(-1, 32, 8).view(rows.dtype)


def _elements(count: int, packed: int) -> tuple[Array, Array]:
    """For each lane and each of its elements: the register, and the position along k in a strip of those."""
    register, place = np.divmod(np.arange(count), packed)
    return register, _MEMBER * packed + place


def left_layout(count: int, packed: int) -> tuple[Array, Array]:
    """The row and the column of each lane's `count` elements of A, of which a register holds `packed`."""
    register, along_k = _elements(count, packed)
    return _GROUP + 8 * (register % 2), along_k + 4 * packed * (register // 2)


def right_layout(count: int, packed: int) -> tuple[Array, Array]:
    """The same for B."""
    register, along_k = _elements(count, packed)
    return along_k + 4 * packed * register, _GROUP


def sum_layout(count: int) -> tuple[Array, Array]:
    """The same for the sums. Each four elements belong to eight more columns."""
    pair, place = np.divmod(np.arange(count), 2)
    return _GROUP + 8 * (pair % 2), _MEMBER * 2 + place + 8 * (pair // 2)


def matrix_of(elements: Array, layout: tuple[Array, Array]) -> Array:
    """Each warp's matrix in float64, in which the products of all the types are exact."""
    rows, columns = layout
    matrix = np.empty((len(elements), rows.max() + 1, columns.max() + 1), np.float64)
    matrix[:, rows, columns] = elements
    return matrix


def accumulated(product: Array, c: Array, saturates: bool) -> Array:
    """Each lane's part of a product, added to its sums. Integers wrap, unless they saturate."""
    rows, columns = sum_layout(c.shape[2])
    total = product[:, rows, columns] + c
    if c.dtype.kind != "i":
        return total.astype(c.dtype)
    if saturates:
        total = np.clip(total, -(2**31), 2**31 - 1)
    return total.astype(np.int64).astype(c.dtype)


def mma(a: Array, b: Array, c: Array, saturates: bool = False) -> Array:
    """`mma.sync`, in the shape that follows from the numbers of elements."""
    packed = 4 // a.itemsize
    left = matrix_of(a, left_layout(a.shape[2], packed))
    right = matrix_of(b, right_layout(b.shape[2], packed))
    return accumulated(left @ right, c, saturates)
