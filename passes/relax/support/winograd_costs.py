"""Chooses the tiles of Winograd's convolutions, by their estimated cycles and the memory of their weights."""

from __future__ import annotations

import math
from collections.abc import Iterator, Sequence
from typing import NamedTuple

from xtir.dialects.index import Expr, const
from xtir.dialects.support.target import Target
from xtir.passes.analysis.register_tiles import FMA_PER_CYCLE
from xtir.passes.relax.support.layouts import likely_extent
from xtir.passes.relax.support.winograd_stages import INTEGER_SIDE, SIDES

_WEIGHT_BYTES_A_CYCLE = 8
_CACHED_WEIGHT_BYTES_A_CYCLE = 32
_ACTIVATION_BYTES_A_CYCLE = 16
_GUARD_CYCLES = 20
"""For each pixel, beside reading it."""
_COST_OF_BYTES = 0.5
_COST_OF_WORDS = 0.68
"""Of a product on a CPU with no VNNI, as a multiple of that of float32."""
_TILES_IN_A_BLOCK = range(12, 57)
_LONGEST_BLOCK = 16
_LEAST_GAIN = 1.2
_LEAST_BUDGET = 72 << 20
_BUDGET_SHARE = 8
"""Transformed weights may add so many bytes to a model, or one part in so many if that is more."""


class Convolution(NamedTuple):
    batch: int
    extents: tuple[Expr, ...]
    """Of the result."""
    channels: int
    filters: int
    has_bytes: bool = False
    """Then the transformed data and weights have 16 bits, and no tile needs a guard."""


class Plan(NamedTuple):
    cycles: float
    side: int
    """Of a tile of results; 1 stands for the direct convolution."""
    block: tuple[int, int]
    """How many tiles, down and across, go through all the stages together."""


def _weight_bytes(convolution: Convolution, side: int) -> int:
    """Of what takes the place of the direct weights. The guard of floats keeps those too."""
    if side == 1 and not convolution.has_bytes:
        return 0
    element_bytes = min(side, 2) if convolution.has_bytes else 4
    return element_bytes * (side + 2) ** 2 * convolution.channels * convolution.filters


def _count(convolution: Convolution, extent: Expr, length: int) -> float:
    """How many parts of a length cover an extent. A symbolic one leaves half of the last empty."""
    if extent.terms:
        return likely_extent(extent, const(convolution.filters)) / length + 0.5
    return math.ceil(extent.offset / length)


def _blocks(convolution: Convolution, side: int) -> Iterator[tuple[int, int]]:
    height, width = convolution.extents
    if not height.terms and not width.terms:
        yield math.ceil(height.offset / side), math.ceil(width.offset / side)
    lengths = range(1, _LONGEST_BLOCK + 1)
    yield from (
        (rows, columns) for rows in lengths for columns in lengths if rows * columns in _TILES_IN_A_BLOCK
    )


def _cycles(convolution: Convolution, side: int, block: tuple[int, int], target: Target) -> float:
    """Transformed weights are larger, and each block reads them; transformed data may leave the cache."""
    batch, extents, channels, filters, has_bytes = convolution
    lanes = target.vector_bytes // 4
    places = (side + 2) ** 2
    tiles = math.prod(block)
    blocks = batch * math.prod(_count(convolution, size, side * n) for size, n in zip(extents, block))
    moved = 8 * places * tiles * (channels / (2 if has_bytes else 1) + filters)
    spilled = min(max(math.log2(moved / target.cache_bytes(2) / 2), 0), 4) / 2
    cycles = moved / _ACTIVATION_BYTES_A_CYCLE * (1 + spilled + 0.25 / block[1])
    multiplying = places * (tiles + 1) * channels * filters / (FMA_PER_CYCLE * lanes)
    if has_bytes:
        cycles += multiplying * _COST_OF_WORDS
    else:
        cycles += multiplying + tiles * side**2 * (channels / lanes + _GUARD_CYCLES)
    weights = _weight_bytes(convolution, side)
    if blocks > 1:
        cycles += weights / _CACHED_WEIGHT_BYTES_A_CYCLE
    if blocks > 1 and not any(size.terms for size in extents):
        blocks = math.ceil(blocks / target.num_cores) * target.num_cores
    elif blocks > 1:
        blocks += (target.num_cores - 1) / 2
    return blocks * cycles + weights / _WEIGHT_BYTES_A_CYCLE


def _plans(convolution: Convolution, target: Target) -> list[Plan]:
    """The direct one, and the best for each side."""
    pixels = convolution.batch * math.prod(_count(convolution, extent, 1) for extent in convolution.extents)
    products = 9 * pixels * convolution.channels * convolution.filters
    direct = products / (FMA_PER_CYCLE * target.vector_bytes // 4)
    if convolution.has_bytes:
        direct *= _COST_OF_BYTES
    found = [Plan(direct / _LEAST_GAIN, 1, (1, 1))]
    for side in [INTEGER_SIDE] if convolution.has_bytes else SIDES:
        blocks = _blocks(convolution, side)
        found.append(min(Plan(_cycles(convolution, side, block, target), side, block) for block in blocks))
    return found


def chosen_plans(convolutions: Sequence[Convolution], model_bytes: int, target: Target) -> list[Plan]:
    """One for each. The memory goes first to those that save most cycles for a byte."""
    options = {convolution: _plans(convolution, target) for convolution in set(convolutions)}
    chosen = [options[convolution][0] for convolution in convolutions]
    budget = max(_LEAST_BUDGET, model_bytes // _BUDGET_SHARE)
    while True:
        upgrades: list[tuple[float, int, int, Plan]] = []
        for number, (convolution, old) in enumerate(zip(convolutions, chosen)):
            for new in options[convolution]:
                added = _weight_bytes(convolution, new.side) - _weight_bytes(convolution, old.side)
                if 0 < added <= budget and new.cycles < old.cycles:
                    upgrades.append(((new.cycles - old.cycles) / added, number, added, new))
        if not upgrades:
            return chosen
        _, number, added, chosen[number] = min(upgrades)
        budget -= added
