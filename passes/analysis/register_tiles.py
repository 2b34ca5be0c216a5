"""What a tile of a matrix product costs in a CPU's registers. Packing and scheduling both go by it."""

from __future__ import annotations

from xtir.dialects.index.integers import ceil_div, next_power_of_two
from xtir.dialects.support.target import Target

FMA_PER_CYCLE = 2
_LOADS_PER_CYCLE = 2
_FMA_LATENCY = 4
DOT = 4
"""How many products of bytes one instruction adds to each lane."""
TILE_SIZES = (4, 8, 16)
"""The sides of the squares that are transposed in registers."""
MOST_VECTORS = 4
MOST_ROWS = 14
_MOST_DISTANT_ROWS = 8
"""Rows that are far apart need an address register each, and may all fall in one set of the cache."""


def step_cycles(rows: int, vectors: int) -> float:
    """One step of a tile. The terms after the bottleneck favour the tile that strains the rest least."""
    busiest = max(rows * vectors / FMA_PER_CYCLE, (rows + vectors) / _LOADS_PER_CYCLE, _FMA_LATENCY)
    return max(busiest, vectors * 2.5) + 0.3 + (rows + vectors) * 0.04


def line_cycles(length: int, rows: int, vectors: int) -> float:
    """One step of all the tiles that cover `length` rows."""
    whole, rest = divmod(length, rows)
    cycles = whole * step_cycles(rows, vectors)
    if rest:
        cycles += step_cycles(rest, vectors)
    return cycles


def heights(length: int, vectors: int, target: Target, close_rows: bool = False) -> range:
    """The numbers of rows that fit beside one row of the other operand, and are worth trying."""
    most = min(length, MOST_ROWS if close_rows else _MOST_DISTANT_ROWS)
    fitting = max(min(most, (target.vector_registers - vectors - 1) // vectors), 1)
    return range(ceil_div(fitting, 2), fitting + 1)


def lanes_for(columns: int, element_bytes: int, target: Target) -> int:
    return min(target.vector_bytes // element_bytes, max(next_power_of_two(columns), 4))


def widths(columns: int, lanes: int) -> range:
    """In vectors."""
    return range(1, min(MOST_VECTORS, ceil_div(columns, lanes)) + 1)
