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


def mma(a: Array, b: Array, c: Array) -> Array:
    """`mma.sync` in the shape m16n8k16 for 16-bit factors, and m16n8k32 for bytes."""
    packed = a.shape[2] // 4  # the elements in one register
    depth = 8 * packed
    wide = np.int64 if c.dtype.kind == "i" else np.float64

    left = np.empty((len(a), 16, depth), wide)
    register, place = np.divmod(np.arange(4 * packed), packed)
    left[:, _GROUP + 8 * (register % 2), _MEMBER * packed + place + 4 * packed * (register // 2)] = a

    right = np.empty((len(a), depth, 8), wide)
    register, place = np.divmod(np.arange(2 * packed), packed)
    right[:, _MEMBER * packed + place + 4 * packed * register, _GROUP] = b

    half, place = np.divmod(np.arange(4), 2)
    products = (left @ right)[:, _GROUP + 8 * half, _MEMBER * 2 + place]
    return (products + c).astype(c.dtype)
