"""The cost model that picks the register tile of a contraction, and how threads and caches share the work."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import dataclass
from typing import NamedTuple

from xtir.dialects.index.integers import ceil_div, round_up
from xtir.dialects.support.dots import Dot
from xtir.dialects.support.target import Target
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
_MOST_PANELS = 32
_UNROLLED = 4
_ONE_ROW_VECTORS = 6
_SHORT_LOOP_CYCLES = 2
_LONG_STEP = 8
"""A step of more cycles hides the work of its loop."""
_FAR_BYTES_PER_CYCLE = 12
"""What a core gets from beyond its own caches."""
_FAR_CACHES = 16
"""An operand that fills so many halves of the level 2 cache is read in chunks that fit it."""
_FOLLOWED_STREAMS = 16
_SHORT_RUN_CYCLES = 10
_SHALLOW = 256
_CACHE_LINE = 64
_SHARED_LINE_CYCLES = 30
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
    static_columns: bool
    inner_batch: bool
    """The batch lies inside the rows of A, as a convolution's groups do. Threads then divide the rows."""
    panel: int | None
    """The width of the panels in which B is stored, if it is."""
    dot: Dot | None
    """The instruction that takes several steps at once, if there is one for these types."""
    last_steps: int
    """The length of the innermost loop over steps, if it is static and a step is one multiply-add."""
    slides: bool
    """The next step reads the elements of A that this one did, a row further on."""
    cores: int

    @property
    def factor_bytes(self) -> int:
        """Of an element of A or of a packed B."""
        return self.dot.lhs.bytes if self.dot else self.element_bytes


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


def _tiles(shape: ContractionShape, target: Target) -> Iterator[tuple[int, int]]:
    """The rows and the vectors of each register tile that is worth trying."""
    if shape.panel:
        options = [ceil_div(shape.panel, shape.lanes)]
        # The sums of one row in one narrow panel would wait for each other.
        if shape.lines * shape.rows == 1 and shape.static_rows and not shape.dot:
            together = _divisors(shape.columns // shape.panel, _ONE_ROW_VECTORS // options[0])
            if together and shape.columns % shape.panel == 0:
                options = [options[0] * together[-1]]
    else:
        options = widths(shape.columns, shape.lanes, target, shape.dot)
    for vectors in options:
        for rows in heights(shape.rows, vectors, target, shape.close_rows, shape.dot):
            yield rows, vectors


def unrolled_steps(shape: ContractionShape, target: Target, rows: int, vectors: int) -> int:
    """Only a short step gains. LLVM keeps what the steps of a sliding window share in registers."""
    if shape.dot:
        return 1
    broadcasts = max(rows - 1, 1) if shape.slides else 1
    needed = (rows + 1) * vectors + broadcasts
    if step_cycles(rows, vectors) > _LONG_STEP or needed > target.vector_registers or not shape.last_steps:
        return 1
    if shape.last_steps <= _UNROLLED:
        return shape.last_steps
    return 1 if shape.last_steps % _UNROLLED else _UNROLLED


def _pass_depth(shape: ContractionShape, rows: int, width: int, room: int) -> int:
    """A panel that several tiles use is cut into passes if the cache cannot hold it."""
    is_reused = shape.lines * shape.rows > rows
    step_bytes = width * shape.factor_bytes
    if is_reused and shape.static_depth and shape.depth * step_bytes > room * 5 // 4:
        return even_tile(shape.depth, room // 2 // step_bytes)
    return shape.depth


def _cycles_of_a_line(shape: ContractionShape, target: Target, rows: int, vectors: int, passes: int) -> float:
    """All the steps of one panel, for the rows of one line."""
    tiles = ceil_div(shape.rows, rows)
    cycles = shape.depth * line_cycles(shape.rows, rows, vectors)
    if shape.dot:
        cycles *= shape.dot.cost
    is_rolled = unrolled_steps(shape, target, rows, vectors) == 1 and step_cycles(rows, vectors) <= _LONG_STEP
    if is_rolled and 1 < shape.last_steps <= _UNROLLED:
        cycles += tiles * shape.depth / shape.last_steps * _SHORT_LOOP_CYCLES
    cycles += tiles * _TILE_OVERHEAD * passes
    stored = max(vectors, _CACHE_LINE / (shape.lanes * shape.element_bytes))
    return cycles + shape.rows * stored * (shape.store_cycles + 2 * (passes - 1))


def _shared_cycles(shape: ContractionShape, task: float, groups: int, chunks: int) -> float:
    """The time of all the tasks on all the cores."""
    turns = ceil_div(groups * chunks, shape.cores)
    if not shape.static_rows:  # a symbolic size may turn out to be short, and then has one chunk only
        turns = (turns + ceil_div(groups, shape.cores) * chunks) / 2
    # The last task to finish holds up the others, so smaller tasks are a little better.
    cycles = task * (turns + 0.05) + PARALLEL_CYCLES / 2
    if shape.batch * chunks % shape.cores and shape.columns * shape.element_bytes % _CACHE_LINE:
        cycles += shape.lines * shape.rows * _SHARED_LINE_CYCLES
    return cycles


def _divisors(number: int, most: int) -> list[int]:
    return [n for n in range(1, min(number, most) + 1) if number % n == 0]


def _group_sizes(panel_count: int, most: int) -> list[int]:
    """How many panels a task may take. Among very many, a short last group costs nothing."""
    ragged = [n for n in (4, 8) if n <= most and panel_count >= _MOST_PANELS * n // 4]
    return sorted({*_divisors(panel_count, most), *ragged})


def _short_runs(shape: ContractionShape, room: int) -> tuple[int, int]:
    """How many rows of C, and of B, a task visits whose neighbouring columns the hardware fetches in vain."""
    row_bytes = shape.columns * shape.element_bytes
    if not shape.static_columns and shape.static_rows and shape.depth <= _SHALLOW:
        row_bytes = room  # so little work is only slow if the rows turn out to be long
    counts = shape.lines * shape.rows, 0 if shape.panel else shape.depth
    results, steps = (n if n > _FOLLOWED_STREAMS and n * row_bytes > 4 * room else 0 for n in counts)
    return results, steps


def _tilings(shape: ContractionShape, target: Target, rows: int, vectors: int) -> Iterator[ContractionTiling]:
    width = vectors * shape.lanes
    room = target.cache_bytes(2) // 2
    cores = shape.cores
    depth = _pass_depth(shape, rows, width, room)
    passes = ceil_div(shape.depth, depth)
    line = _cycles_of_a_line(shape, target, rows, vectors, passes)
    pieces = shape.lines if shape.lines > 1 else ceil_div(shape.rows, rows)
    a_bytes = shape.lines * shape.rows * shape.depth * shape.factor_bytes
    panel_count = ceil_div(shape.columns, width)
    most_panels = 1
    if shape.static_depth:
        most_panels = max(room // 2 // (depth * width * shape.factor_bytes), 1)
    result_runs, step_runs = _short_runs(shape, room)
    far_bytes_a_cycle = _FAR_BYTES_PER_CYCLE * 4
    cached_chunks = 1
    if a_bytes > _FAR_CACHES * room and shape.panel:
        far_bytes_a_cycle //= 2
        cached_chunks = round_up(ceil_div(a_bytes, 2 * room), cores)
    for panels in _group_sizes(panel_count, min(most_panels, _MOST_PANELS)):
        results = shape.lines * shape.rows * panels * width * shape.element_bytes
        fewest = 1 if shape.stores_tiles and passes == 1 else ceil_div(results, room // 2)
        if shape.inner_batch:
            fewest = max(fewest, cores)
        groups = shape.batch * ceil_div(panel_count, panels)
        options = 1, cores, 2 * cores, round_up(fewest, cores), cached_chunks
        for wanted in {min(max(n, fewest), pieces) for n in options}:
            share = ceil_div(pieces, wanted)
            chunks = ceil_div(pieces, share)
            task = panels * (line * shape.lines * share / pieces + shape.depth * vectors * shape.pack_cycles)
            if a_bytes > room and not 1 < cached_chunks <= wanted:
                task += a_bytes * share / pieces / far_bytes_a_cycle
            task += (result_runs * share / pieces + step_runs) * _SHORT_RUN_CYCLES
            shared = _shared_cycles(shape, task, groups, chunks)
            alone = task * groups * chunks
            yield ContractionTiling(min(shared, alone), rows, width, panels, chunks, depth, shared < alone)


def best_tiling(shape: ContractionShape, target: Target) -> ContractionTiling:
    return min(tiling for tile in _tiles(shape, target) for tiling in _tilings(shape, target, *tile))


def _choose_tile(scheduler: CPUScheduler, shape: ContractionShape) -> ContractionTiling:
    target = scheduler.target
    tiling = best_tiling(shape, target)
    most = min(MOST_VECTORS + 2, ceil_div(shape.columns, shape.lanes), target.vector_registers // 3)
    options = () if shape.panel else range(1, most + 1)
    vectors = scheduler.choose("vectors", tiling.columns // shape.lanes, options)
    fitting = min(shape.rows, (target.vector_registers - vectors) // vectors)
    if vectors * shape.lanes != tiling.columns:
        candidates = [rows for rows, own in _tiles(shape, target) if own == vectors] or [fitting]
        tiling = min(found for rows in candidates for found in _tilings(shape, target, rows, vectors))
    rows = scheduler.factor("rows", tiling.rows, range(ceil_div(min(fitting, MOST_ROWS), 3), fitting + 1))
    return min(_tilings(shape, target, rows, vectors))


def choose_tiling(scheduler: CPUScheduler, shape: ContractionShape) -> ContractionTiling:
    """Each knob defaults to what the model finds best with the decisions before it."""
    tiling = _choose_tile(scheduler, shape)
    panels = scheduler.choose(
        "panels", tiling.panels, _group_sizes(ceil_div(shape.columns, tiling.columns), _MOST_PANELS)
    )
    chunks = scheduler.choose("chunks", tiling.chunks, (1, *(shape.cores << n for n in range(4))))
    depths: list[int] = []
    if shape.static_depth:
        depths = [even_tile(shape.depth, n) for n in (64, 128, 256, 512, 1024) if n < shape.depth]
        depths.append(shape.depth)
    depth = scheduler.choose("depth", tiling.depth, depths)
    is_short = tiling.cycles < 8 * PARALLEL_CYCLES
    parallel = scheduler.choose("parallel", int(tiling.parallel), (0, 1) if is_short else ())
    return tiling._replace(panels=panels, chunks=chunks, depth=depth, parallel=bool(parallel))
