"""Schedules a contraction around a tile of registers, with one operand packed into panels.

parallel for each task (batch, chunk of rows, group of panels):
    pack the panels of B
    for each tile of rows, for each panel:
        clear the tile; for each step: tile += A[rows, step] * B[step, panel]; epilogue and store
"""

from __future__ import annotations

from collections.abc import Sequence
from functools import partial
from typing import NamedTuple

from xtir.dialects import stir
from xtir.dialects.core import buffers
from xtir.dialects.index.integers import ceil_div, round_up
from xtir.dialects.sched.handles import LoopRV, SBlockRV
from xtir.dialects.tirx.annotations import VECTORS
from xtir.passes.analysis.accesses import Access
from xtir.schedule.dlight.cpu import dots
from xtir.schedule.dlight.cpu.blocks import schedule_block
from xtir.schedule.dlight.cpu.contraction import Contraction, choose_reading
from xtir.schedule.dlight.cpu.inlining import inline_if_cheap
from xtir.schedule.dlight.cpu.scheduler import CACHED_BYTES, CPUScheduler
from xtir.schedule.dlight.cpu.tiles import ContractionShape, ContractionTiling, unrolled_steps
from xtir.schedule.dlight.stages import fused_axes
from xtir.schedule.dlight.strides import cost_of

_MOST_UNROLLED_EPILOGUE = 16
_FEW_TILES = 4
_TILES_WORTH_WIDENING = 16


def schedule_contraction(scheduler: CPUScheduler, block: SBlockRV, pending: list[SBlockRV]) -> None:
    """`pending` has the blocks that no strategy has taken yet; some may be folded into this one's copies."""
    TiledContraction(scheduler, block, *choose_reading(scheduler, scheduler.op(block)), pending).tile()


class _Levels(NamedTuple):
    """The loops of a tiled contraction, from the outside in."""

    tasks: list[LoopRV]
    passes: list[LoopRV]
    tiles: list[LoopRV]
    steps: list[LoopRV]
    row: LoopRV
    column: LoopRV


class TiledContraction:
    """A contraction with the axes (batch, rows, steps, columns), and the blocks that pack and store."""

    def __init__(
        self,
        scheduler: CPUScheduler,
        block: SBlockRV,
        reading: Contraction,
        shape: ContractionShape,
        tiling: ContractionTiling,
        pending: list[SBlockRV],
    ) -> None:
        self.scheduler = scheduler
        self.sch = scheduler.sch
        self.block = block
        self.reading = reading
        self.shape = shape
        self.tiling = tiling
        self.packs, self.store = _stage(scheduler, block, reading, shape, tiling, pending)

    def _split_rows(self, rows: list[LoopRV], in_chunks: bool) -> tuple[list[LoopRV], list[LoopRV], LoopRV]:
        """The loop over chunks, if any, those over the tiles of a chunk, and that over a tile's rows."""
        scheduler = self.scheduler
        row_tiles, row = dots.tile_rows(scheduler, rows[-1], self.tiling.rows, self.shape.dot)
        lines = [*rows[:-1], *row_tiles]
        chunks: list[LoopRV] = []
        if lines and in_chunks and (self.tiling.chunks > 1 or self.sch.op_of(lines[0]).extent.terms):
            longest = max(range(max(len(rows) - 1, 1)), key=lambda number: scheduler.size(lines[number]))
            length = ceil_div(scheduler.size(lines[longest]), self.tiling.chunks)
            chunks, lines[longest] = scheduler.tile(lines[longest], length)
        return chunks, lines, row

    def _split_steps(self, steps: list[LoopRV]) -> tuple[list[LoopRV], list[LoopRV]]:
        """The loop over passes, if any, and those over the steps of a pass."""
        scheduler = self.scheduler
        shape = self.shape
        passes: list[LoopRV] = []
        if self.tiling.depth < shape.depth:
            length = ceil_div(scheduler.size(steps[0]) * self.tiling.depth, shape.depth)
            if shape.dot and len(steps) == 1:
                length = round_up(length, shape.dot.steps)
            passes, steps[0] = scheduler.tile(steps[0], length)
        if shape.dot:
            return passes, steps
        usual = unrolled_steps(shape, scheduler.target, self.tiling.rows, self.tiling.columns // shape.lanes)
        if scheduler.size(steps[-1]) % usual:
            usual = 1
        unrolled = scheduler.choose("unrolled_steps", usual, (1, 2, 4, 8))
        if unrolled > 1:
            outer, inner = scheduler.tile(steps.pop(), unrolled)
            steps += [*outer, inner]
            scheduler.unroll(inner)
        return passes, steps

    def _split(self, in_chunks: bool) -> _Levels:
        scheduler = self.scheduler
        *loops, columns = self.sch.get_loops(self.block)[-len(scheduler.op(self.block).axes) :]
        first_row = len(self.reading.batch)
        first_step = first_row + len(self.reading.rows)
        batch = loops[:first_row]
        rows = loops[first_row:first_step] or [self.sch.add_unit_loop(loops[first_step])]
        chunks, lines, row = self._split_rows(rows, in_chunks)
        groups, group = scheduler.tile(columns, self.tiling.panels * self.tiling.columns)
        panels, column = scheduler.tile(group, self.tiling.columns)
        passes, steps = self._split_steps(loops[first_step:])
        tasks = [*chunks, *batch] if self.shape.inner_batch else [*batch, *chunks]
        return _Levels([*tasks, *groups], passes, [*lines, *panels], steps, row, column)

    def _task_loop(self, levels: _Levels, parallel: bool) -> LoopRV:
        if not levels.tasks:
            return self.sch.add_unit_loop([*levels.passes, *levels.tiles, *levels.steps][0])
        if parallel:
            return self.scheduler.share(levels.tasks)[-1]
        return levels.tasks[-1]

    def _compute_tile(self, levels: _Levels, each_pass: LoopRV) -> None:
        scheduler = self.scheduler
        shape = self.shape
        # One row only streams its panels. Hints slow that down where a line takes several loads.
        only_streams = shape.lines * shape.rows == 1 and scheduler.target.vector_bytes < 64
        if shape.panel and scheduler.decide("prefetch", not only_streams):
            scheduler.prefetch_next(each_pass, VECTORS)
        inner = levels.steps[-1], levels.row, levels.column
        if not (
            shape.dot and scheduler.tries(dots.multiply_by_dots, scheduler, self.block, shape.dot, *inner)
        ):
            panels, column = scheduler.tile(levels.column, shape.panel or self.tiling.columns)
            scheduler.unroll(levels.row, *panels)
            scheduler.vectorize(column, shape.lanes)

    def tile(self, under: LoopRV | None = None) -> LoopRV:
        """Returns the loop over its tasks. `under` is a loop of its consumers, in which it is to run."""
        scheduler = self.scheduler
        sch = self.sch
        shape = self.shape
        if under is not None:
            for moved in (self.store, self.block):
                sch.compute_at(moved, under, preserve_unit_loops=True)
        # Results that must be transposed gather in a buffer of the task, and leave it in squares.
        spill = None
        if self.tiling.depth == shape.depth and not shape.stores_tiles:
            spill = sch.cache_write(self.block, 0, "global" if shape.dot else "local")
        levels = self._split(in_chunks=under is None)
        scheduler.reorder(
            *levels.tasks, *levels.passes, *levels.tiles, *levels.steps, levels.row, levels.column
        )
        task = self._task_loop(levels, parallel=under is None and self.tiling.parallel)
        each_tile = [task, *levels.tiles][-1]
        each_pass = [task, *levels.passes][-1]
        in_registers = shape.stores_tiles and not levels.passes

        if spill is not None:
            sch.reverse_compute_at(spill, each_tile)
            _write_tile(scheduler, spill, shape)
        sch.reverse_compute_at(self.store, each_tile if in_registers else task)
        for pack in self.packs:
            sch.compute_at(pack, each_pass)
        clear = sch.decompose_reduction(self.block, [*levels.passes, *levels.steps][0])
        for pack in self.packs:
            if not (
                shape.dot and scheduler.tries(dots.schedule_dot_pack, scheduler, pack, each_pass, shape.dot)
            ):
                schedule_block(scheduler, pack, each_pass, parallel=False)
        self._compute_tile(levels, each_pass)
        if shape.dot and shape.dot.rows > 1:  # the sums are in squares
            schedule_block(scheduler, clear, each_tile, parallel=False)
        else:
            _write_tile(scheduler, clear, shape)
        if in_registers:
            _write_tile(scheduler, self.store, shape)
        else:
            schedule_block(scheduler, self.store, task, parallel=False)
        return task


def _write_tile(scheduler: CPUScheduler, block: SBlockRV, shape: ContractionShape) -> None:
    *outer, column = scheduler.sch.get_loops(block)
    if outer and shape.rows > 1 and cost_of(scheduler.op(block)) <= _MOST_UNROLLED_EPILOGUE:
        scheduler.unroll(outer[-1])
    scheduler.vectorize(column, shape.lanes)


def _reads_to_pack(
    scheduler: CPUScheduler, reading: Contraction, shape: ContractionShape, tiling: ContractionTiling
) -> list[Access]:
    """A copy pays if many tiles read it, or if several do and the original is far away."""
    width = shape.panel or tiling.columns
    loose = [read for read in reading.packed if reading.panel(read, scheduler.target) != width]
    tiles = shape.lines * ceil_div(shape.rows, tiling.rows)
    if shape.dot:
        narrow = [read for read in reading.packed if buffers.dtype_of(read.buffer) is not shape.dot.rhs]
        return loose or (narrow if shape.static_rows and tiles > _TILES_WORTH_WIDENING else [])
    if not loose or not all(reading.is_direct(read, tiling.columns) for read in loose):
        return loose
    is_far = shape.depth * shape.columns * shape.element_bytes > CACHED_BYTES
    pays = not shape.static_rows or tiles > _FEW_TILES or (is_far and tiles > 1)
    return loose if scheduler.decide("pack", pays) else []


def _stage(
    scheduler: CPUScheduler,
    block: SBlockRV,
    reading: Contraction,
    shape: ContractionShape,
    tiling: ContractionTiling,
    pending: list[SBlockRV],
) -> tuple[list[SBlockRV], SBlockRV]:
    """Give the block the axes (batch, rows, steps, columns), and buffers laid out and padded along them.

    Returns the blocks that pack, and the one that stores the results and applies any epilogue.
    """
    sch = scheduler.sch
    order = [*reading.batch, *reading.rows, *reading.steps, reading.columns]
    reads = stir.block_buffers(reading.walk.block, "reads")
    loose = _reads_to_pack(scheduler, reading, shape, tiling)
    numbers = sorted({reads.index(read.op.buffer) for read in loose if read.op.buffer in reads})
    sch.transform_block_layout(block, partial(fused_axes, reading.walk, order))
    packs = [sch.reindex(block, ("read", number)) for number in numbers]
    store = sch.reindex(block, ("write", 0))
    _fold_neighbours(scheduler, packs, store, pending)
    width = tiling.columns
    is_masked = not loose and not shape.dot and all(reading.is_direct(read, width) for read in reading.packed)
    if scheduler.op(block).axes[-1].extent % width != 0 and not is_masked:
        sch.pad_einsum(block, [1] * (len(order) - 1) + [width])
        unpadded = packs
        packs = [sch.get_consumers(pack)[0] for pack in unpadded]
        for copy in (*unpadded, sch.get_consumers(block)[0]):
            sch.compute_inline(copy)
    dots.widen_factors(scheduler, block, shape, tiling)
    if shape.dot:
        dots.lay_out_for_dots(scheduler, block, packs, shape.dot, width)
    elif tiling.panels > 1:
        for pack in packs:
            sch.transform_layout(pack, ("write", 0), lambda *i: (i[-1] // width, *i[:-1], i[-1] % width))
    return packs, store


def _fold_epilogue(
    scheduler: CPUScheduler, epilogue: SBlockRV, store: SBlockRV, pending: list[SBlockRV]
) -> None:
    sch = scheduler.sch
    while True:
        # Stages that feed the epilogue from the side stand in its way if they come after the contraction.
        feeding = scheduler.among(sch.get_producers(epilogue), pending)
        late = [block for block in feeding if scheduler.precedes(store, block)]
        if not late:
            break
        sch.compute_inline(late[-1])
    sch.reverse_compute_inline(epilogue)


def _fold_neighbours(
    scheduler: CPUScheduler, packs: Sequence[SBlockRV], store: SBlockRV, pending: list[SBlockRV]
) -> None:
    sch = scheduler.sch
    producers = [producer for pack in packs for producer in sch.get_producers(pack)]
    for producer in scheduler.among(producers, pending):
        inline_if_cheap(scheduler, producer)
    while True:
        consumers = sch.get_consumers(store)
        epilogues = scheduler.among(consumers, pending)
        if len(consumers) != 1 or not epilogues or scheduler.op(epilogues[0]).init is not None:
            return
        if not scheduler.tries(_fold_epilogue, scheduler, epilogues[0], store, pending):
            return
