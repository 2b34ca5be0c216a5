"""Which int8 weights keep sums of a few products with unsigned bytes within 16 bits, and how to make them."""

from __future__ import annotations

import numpy as np
from numpy.typing import NDArray

from xtir.dialects.support.dots import LARGEST_SHORT_SUM, Dot, choose_dot, dots_of
from xtir.dialects.support.dtypes import INT8, UINT8
from xtir.dialects.support.target import Target


def short_dots(target: Target) -> list[Dot]:
    """The dot products with 16-bit sums, the longest first, unless the target has a better one for bytes."""
    plain = choose_dot(target, UINT8, INT8, steps=4, rows=None)
    if plain is not None and plain.rhs is INT8:
        return []
    return [dot for dot in dots_of(target) if dot.chain]


def _terms(weights: NDArray[np.generic], chain: int) -> NDArray[np.int16]:
    """A copy whose first axis has the weights that meet in one 16-bit sum. The steps are the first axis."""
    split = weights.reshape(-1, chain, 2, 2, *weights.shape[1:])
    terms = np.ascontiguousarray(np.moveaxis(split, (1, 3), (0, 1)), "int16")
    return terms.reshape(2 * chain, *terms.shape[2:])


def _overflowing(terms: NDArray[np.int16]) -> NDArray[np.bool_]:
    """The larger of the two sums of one sign is half of the sum of magnitudes plus the sum's magnitude."""
    doubled = np.abs(terms).sum(0, dtype="int16") + np.abs(terms.sum(0, dtype="int16"))
    return doubled > 2 * LARGEST_SHORT_SUM


def short_steps_in(weights: NDArray[np.generic], axis: int, target: Target) -> int:
    """The longest runs along `axis` that `SHORT_SUMS` may be promised for, and the target gains by; or 0."""
    if weights.dtype != np.int8:
        return 0
    by_step = np.moveaxis(weights, axis, 0)
    for dot in short_dots(target):
        if len(by_step) % dot.steps == 0 and not _overflowing(_terms(by_step, dot.chain)).any():
            return dot.steps
    return 0


def outliers_in(weights: NDArray[np.int8], chain: int) -> int:
    return int(np.count_nonzero(weights != without_outliers(weights, chain)))


def without_outliers(weights: NDArray[np.int8], chain: int) -> NDArray[np.int8]:
    """With zeros for the largest weights in each sum that could overflow. The steps are the first axis."""
    terms = _terms(weights, chain)
    flat = terms.reshape(len(terms), -1)
    sums = np.flatnonzero(_overflowing(flat))
    while len(sums):
        values = flat[:, sums]
        too_large = values * np.where(values.sum(0) < 0, -1, 1)
        flat[too_large.argmax(0), sums] = 0
        sums = sums[_overflowing(flat[:, sums])]
    split = np.moveaxis(terms.reshape(chain, 2, *terms.shape[1:]), (0, 1), (1, 3))
    return split.astype("int8").reshape(weights.shape)
