"""The cost model that picks the register tile of a contraction, and how threads and caches share the work."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import dataclass
from typing import NamedTuple

from xtir.dialects.target import Target
from xtir.schedule.dlight.cpu.plan import PARALLEL_CYCLES, Plan, even_tile

_FMA_PER_CYCLE = _LOADS_PER_CYCLE = 2
_FMA_LATENCY = 4
_MOST_VECTORS = 4
_MOST_ROWS = 14
_MOST_DISTANT_ROWS = 8
"""Rows that are far apart need an address register each, and may all fall in one set of the cache."""
_TILE_OVERHEAD = 30
_FAR_BYTES_PER_CYCLE = 12
"""What a core gets from beyond its own caches."""


@dataclass(frozen=True)
class Shape:
    """`C[batch, lines, rows, columns] += A[batch, lines, rows, depth] * B[batch, depth, columns]`"""

    batch: int
    lines: int
    rows: int
    columns: int
    depth: int
    lanes: int
    element_bytes: int
    close_rows: bool
    """The rows of A in a tile are neighbours in memory."""
    pack_cycles: float
    """For one vector of B."""
    store_cycles: float
    """For one vector of C."""
    stores_tiles: bool
    """C is contiguous along the columns, so a tile goes there straight from its registers."""
    static_depth: bool


class Tiling(NamedTuple):
    cycles: float
    rows: int
    columns: int
    """The register tile."""
    panels: int
    """How many tiles side by side one task packs."""
    chunks: int
    """Into how many tasks the lines, or else the rows, are cut."""
    depth: int
    """How many steps are packed at once."""


def _ceil(a: int, b: int) -> int:
    return -(-a // b)


def _step_cycles(rows: int, vectors: int) -> float:
    """One step of a tile. The terms after the bottleneck favour the tile that strains the rest least."""
    busiest = max(rows * vectors / _FMA_PER_CYCLE, (rows + vectors) / _LOADS_PER_CYCLE, _FMA_LATENCY)
    return max(busiest, vectors * 2.5) + 0.3 + (rows + vectors) * 0.04


def _tiles(shape: Shape, target: Target) -> Iterator[tuple[int, int]]:
    most = min(shape.rows, _MOST_ROWS if shape.close_rows else _MOST_DISTANT_ROWS)
    for vectors in range(1, min(_MOST_VECTORS, _ceil(shape.columns, shape.lanes)) + 1):
        fitting = min(most, (target.vector_registers - vectors - 1) // vectors)
        yield from ((rows, vectors) for rows in range(_ceil(fitting, 2), fitting + 1))


def _tilings(shape: Shape, target: Target, rows: int, vectors: int) -> Iterator[Tiling]:
    width, room, cores = vectors * shape.lanes, target.cache_bytes(2) // 2, target.num_cores
    panel_count, depth = _ceil(shape.columns, width), shape.depth
    if shape.static_depth and depth * width * shape.element_bytes > room * 5 // 4:
        depth = even_tile(depth, room // 2 // (width * shape.element_bytes))
    blocks, (whole, rest) = _ceil(shape.depth, depth), divmod(shape.rows, rows)
    line = shape.depth * (whole * _step_cycles(rows, vectors) + bool(rest) * _step_cycles(rest, vectors))
    line += _ceil(shape.rows, rows) * _TILE_OVERHEAD * blocks
    line += shape.rows * vectors * (shape.store_cycles + 2 * (blocks - 1))
    pieces = shape.lines if shape.lines > 1 else _ceil(shape.rows, rows)
    a_bytes = shape.lines * shape.rows * shape.depth * shape.element_bytes
    most_panels = max(room // 2 // (depth * width * shape.element_bytes), 1) if shape.static_depth else 1
    for panels in (n for n in range(1, min(panel_count, most_panels, 32) + 1) if panel_count % n == 0):
        results = shape.lines * shape.rows * panels * width * shape.element_bytes
        fewest = 1 if shape.stores_tiles and blocks == 1 else _ceil(results, room // 2)
        for wanted in {
            min(max(n, fewest), pieces) for n in (1, cores, 2 * cores, _ceil(fewest, cores) * cores)
        }:
            share = _ceil(pieces, wanted)
            task = panels * (line * shape.lines * share / pieces + shape.depth * vectors * shape.pack_cycles)
            task += (a_bytes > room) * a_bytes * share / pieces / _FAR_BYTES_PER_CYCLE / 4
            # Short runs of the output waste what the hardware prefetches.
            task += (results > room) * shape.lines * shape.rows * share / pieces * 10
            tasks = shape.batch * panel_count // panels * _ceil(pieces, share)
            turns = _ceil(tasks, cores) if task * tasks >= PARALLEL_CYCLES else tasks
            # The last task to finish holds up the others, so smaller tasks are a little better.
            yield Tiling(task * (turns + 0.05), rows, width, panels, _ceil(pieces, share), depth)


def best_tiling(shape: Shape, target: Target) -> Tiling:
    return min(tiling for tile in _tiles(shape, target) for tiling in _tilings(shape, target, *tile))


def choose_tiling(plan: Plan, shape: Shape) -> Tiling:
    """Each knob defaults to what the model finds best with the decisions before it."""
    target, tiling = plan.target, best_tiling(shape, plan.target)
    most = min(_MOST_VECTORS + 2, _ceil(shape.columns, shape.lanes), target.vector_registers // 3)
    vectors = plan.choose("vectors", tiling.columns // shape.lanes, range(1, most + 1))
    fitting = min(shape.rows, (target.vector_registers - vectors) // vectors)
    if vectors * shape.lanes != tiling.columns:
        heights = [rows for rows, own in _tiles(shape, target) if own == vectors] or [fitting]
        tiling = min(found for rows in heights for found in _tilings(shape, target, rows, vectors))
    rows = plan.factor("rows", tiling.rows, range(_ceil(min(fitting, _MOST_ROWS), 3), fitting + 1))
    tiling = min(_tilings(shape, target, rows, vectors))
    count, cores = _ceil(shape.columns, tiling.columns), target.num_cores
    depths = [even_tile(shape.depth, n) for n in (64, 128, 256, 512, 1024) if n < shape.depth]
    return tiling._replace(
        panels=plan.choose(
            "panels", tiling.panels, (n for n in range(1, min(count, 32) + 1) if count % n == 0)
        ),
        chunks=plan.choose("chunks", tiling.chunks, (1, *(cores << n for n in range(4)))),
        depth=plan.choose("depth", tiling.depth, [*depths, shape.depth] if shape.static_depth else ()),
    )
