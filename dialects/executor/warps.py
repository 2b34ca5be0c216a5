"""What the instructions of a warp compute, after the PTX ISA. Arrays have the axes (warp, lane, ...)."""

from __future__ import annotations

from typing import Any

import numpy as np

_LANE = np.arange(32)
_GROUP, _MEMBER = _LANE[:, None] >> 2, _LANE[:, None] & 3


def shuffle_source(kind: str, lane: Any, amount: Any, width: Any) -> Any:
    """The lane whose value `lane` gets. One that would leave its segment of `width` lanes keeps its own."""
    amount, first = amount & 31, lane & -width
    if kind == "idx":
        return first | amount & width - 1
    source = {"up": lane - amount, "down": lane + amount, "bfly": lane ^ amount}[kind]
    return np.where(source >= first if kind == "up" else source < first + width, source, lane)


def ldmatrix(rows: Any, transposed: bool) -> Any:
    """Lanes 8j to 8j + 7 hold the rows of matrix j. Each lane gets two 16-bit elements of each matrix."""
    matrices = np.ascontiguousarray(rows).view(np.uint16).reshape(-1, 4, 8, 8)
    matrices = matrices.swapaxes(2, 3) if transposed else matrices
    pairs = matrices.reshape(-1, 4, 32, 2).swapaxes(1, 2)
    return np.ascontiguousarray(pairs).reshape(-1, 32, 8).view(rows.dtype)


def mma(a: Any, b: Any, c: Any) -> Any:
    """`mma.sync` in the shape m16n8k16 for 16-bit factors, and m16n8k32 for bytes."""
    packed, wide = a.shape[2] // 4, np.int64 if c.dtype.kind == "i" else np.float64
    left, right = np.empty((len(a), 16, 8 * packed), wide), np.empty((len(a), 8 * packed, 8), wide)
    register, place = np.divmod(np.arange(4 * packed), packed)
    left[:, _GROUP + 8 * (register & 1), _MEMBER * packed + place + 4 * packed * (register >> 1)] = a
    register, place = np.divmod(np.arange(2 * packed), packed)
    right[:, _MEMBER * packed + place + 4 * packed * register, _GROUP] = b
    sums = np.arange(4)
    return ((left @ right)[:, _GROUP + 8 * (sums >> 1), _MEMBER * 2 + (sums & 1)] + c).astype(c.dtype)
