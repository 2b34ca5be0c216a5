"""What a tile of a matrix product costs in a CPU's registers. Packing and scheduling both go by it."""

from __future__ import annotations

from xtir.dialects.index.integers import ceil_div, next_power_of_two
from xtir.dialects.support.dots import Dot
from xtir.dialects.support.target import Target

FMA_PER_CYCLE = 2
_LOADS_PER_CYCLE = 2
_FMA_LATENCY = 4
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


def heights(
    length: int, vectors: int, target: Target, close_rows: bool = False, dot: Dot | None = None
) -> range:
    """The numbers of rows that fit beside one row of the other operand, and are worth trying."""
    most = min(length, MOST_ROWS if close_rows else _MOST_DISTANT_ROWS)
    if dot is not None and dot.chain > 1:  # the sums are in memory
        return range(ceil_div(most, 2), most + 1)
    together = 1
    taken = vectors + 1
    if dot is not None:
        together = dot.rows
        taken = taken * dot.rows + (not dot.accumulates) + dot.chain
    fitting = max(min(most, (target.vector_registers - taken) // vectors) // together, 1)
    return range(ceil_div(fitting, 2) * together, fitting * together + 1, together)


def lanes_for(columns: int, element_bytes: int, target: Target) -> int:
    return min(target.vector_bytes // element_bytes, max(next_power_of_two(columns), 4))


def widths(columns: int, lanes: int, target: Target, dot: Dot | None = None) -> range:
    """In vectors. The part of a panel that a chain of dot products takes may fill half the registers."""
    most = MOST_VECTORS
    if dot is not None and dot.chain:
        most = min(most, target.vector_registers // 2 // dot.chain)
    return range(1, min(most, ceil_div(columns, lanes)) + 1)
