"""The cost model that picks the register tile of a contraction, and how threads and caches share the work."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import dataclass
from typing import NamedTuple

from xtir.dialects.target import Target
from xtir.passes.analysis.register_tiles import (
    MOST_ROWS,
    MOST_VECTORS,
    heights,
    line_cycles,
    step_cycles,
    widths,
)
from xtir.schedule.dlight.cpu.scheduler import PARALLEL_CYCLES, CPUScheduler, even_tile

_TILE_OVERHEAD = 30
_UNROLLED, _LONG_STEP, _SHORT_LOOP_CYCLES = 4, 8, 2
"""A step of more cycles hides the work of its loop."""
_FAR_BYTES_PER_CYCLE = 12
"""What a core gets from beyond its own caches."""
_CACHE_LINE, _SHARED_LINE_CYCLES = 64, 30
"""Where a row of results is cut between two threads, both write one line."""


@dataclass(frozen=True)
class ContractionShape:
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
    static_rows: bool
    panel: int | None
    """The width of the panels in which B is stored, if it is."""
    dots: bool
    """The panels have four steps of each column side by side, for the CPU's dot products of bytes."""
    last_steps: int
    """The length of the innermost loop over steps, if it is static and a step is one multiply-add."""
    slides: bool
    """The next step reads the elements of A that this one did, a row further on."""
    cores: int


class ContractionTiling(NamedTuple):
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
    parallel: bool


def _ceil(a: int, b: int) -> int:
    return -(-a // b)


def _tiles(shape: ContractionShape, target: Target) -> Iterator[tuple[int, int]]:
    for vectors in [_ceil(shape.panel, shape.lanes)] if shape.panel else widths(shape.columns, shape.lanes):
        yield from ((rows, vectors) for rows in heights(shape.rows, vectors, target, shape.close_rows))


def unrolled_steps(shape: ContractionShape, target: Target, rows: int, vectors: int) -> int:
    """Only a short step gains. LLVM keeps what the steps of a sliding window share in registers."""
    needed = (rows + 1) * vectors + (max(rows - 1, 1) if shape.slides else 1)
    if step_cycles(rows, vectors) > _LONG_STEP or needed > target.vector_registers or not shape.last_steps:
        return 1
    return (
        shape.last_steps
        if shape.last_steps <= _UNROLLED
        else 1
        if shape.last_steps % _UNROLLED
        else _UNROLLED
    )


def _tilings(shape: ContractionShape, target: Target, rows: int, vectors: int) -> Iterator[ContractionTiling]:
    width, room, cores = vectors * shape.lanes, target.cache_bytes(2) // 2, shape.cores
    panel_count, depth = _ceil(shape.columns, width), shape.depth
    is_reused = shape.lines * shape.rows > rows
    if is_reused and shape.static_depth and depth * width * shape.element_bytes > room * 5 // 4:
        depth = even_tile(depth, room // 2 // (width * shape.element_bytes))
    blocks, line = _ceil(shape.depth, depth), shape.depth * line_cycles(shape.rows, rows, vectors)
    is_rolled = unrolled_steps(shape, target, rows, vectors) == 1 and step_cycles(rows, vectors) <= _LONG_STEP
    if is_rolled and 1 < shape.last_steps <= _UNROLLED:
        line += _ceil(shape.rows, rows) * shape.depth / shape.last_steps * _SHORT_LOOP_CYCLES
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
            groups, chunks = shape.batch * panel_count // panels, _ceil(pieces, share)
            # A symbolic size may turn out to be short, and then has one chunk only.
            turns = _ceil(groups * chunks, cores)
            turns = turns if shape.static_rows else (turns + _ceil(groups, cores) * chunks) / 2
            # The last task to finish holds up the others, so smaller tasks are a little better.
            shared = task * (turns + 0.05) + PARALLEL_CYCLES / 2
            if shape.batch * chunks % cores and shape.columns * shape.element_bytes % _CACHE_LINE:
                shared += shape.lines * shape.rows * _SHARED_LINE_CYCLES
            alone = task * groups * chunks
            yield ContractionTiling(min(shared, alone), rows, width, panels, chunks, depth, shared < alone)


def best_tiling(shape: ContractionShape, target: Target) -> ContractionTiling:
    return min(tiling for tile in _tiles(shape, target) for tiling in _tilings(shape, target, *tile))


def choose_tiling(scheduler: CPUScheduler, shape: ContractionShape) -> ContractionTiling:
    """Each knob defaults to what the model finds best with the decisions before it."""
    target, tiling = scheduler.target, best_tiling(shape, scheduler.target)
    most = min(MOST_VECTORS + 2, _ceil(shape.columns, shape.lanes), target.vector_registers // 3)
    vectors = scheduler.choose(
        "vectors", tiling.columns // shape.lanes, () if shape.panel else range(1, most + 1)
    )
    fitting = min(shape.rows, (target.vector_registers - vectors) // vectors)
    if vectors * shape.lanes != tiling.columns:
        options = [rows for rows, own in _tiles(shape, target) if own == vectors] or [fitting]
        tiling = min(found for rows in options for found in _tilings(shape, target, rows, vectors))
    rows = scheduler.factor("rows", tiling.rows, range(_ceil(min(fitting, MOST_ROWS), 3), fitting + 1))
    tiling = min(_tilings(shape, target, rows, vectors))
    count, cores = _ceil(shape.columns, tiling.columns), shape.cores
    is_short = tiling.cycles < 8 * PARALLEL_CYCLES
    depths = [even_tile(shape.depth, n) for n in (64, 128, 256, 512, 1024) if n < shape.depth]
    return tiling._replace(
        panels=scheduler.choose(
            "panels", tiling.panels, (n for n in range(1, min(count, 32) + 1) if count % n == 0)
        ),
        chunks=scheduler.choose("chunks", tiling.chunks, (1, *(cores << n for n in range(4)))),
        depth=scheduler.choose("depth", tiling.depth, [*depths, shape.depth] if shape.static_depth else ()),
        parallel=bool(scheduler.choose("parallel", int(tiling.parallel), (0, 1) if is_short else ())),
    )
