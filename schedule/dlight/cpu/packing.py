"""Schedules a contraction around a tile of registers, with one operand packed into panels.

parallel for each task (batch, chunk of rows, group of panels):
    pack the panels of B
    for each tile of rows, for each panel:
        clear the tile; for each step: tile += A[rows, step] * B[step, panel]; epilogue and store
"""

from __future__ import annotations

from collections.abc import Sequence

from xtir.dialects import stir
from xtir.dialects.index import Expr, const
from xtir.dialects.index.expr import flat_index
from xtir.dialects.sched.handles import LoopRV, SBlockRV
from xtir.dialects.tirx.annotations import VECTORS
from xtir.passes.analysis.accesses import Access
from xtir.passes.analysis.register_tiles import DOT
from xtir.schedule.dlight.cpu.blocks import schedule_block
from xtir.schedule.dlight.cpu.contraction import Contraction, choose_reading
from xtir.schedule.dlight.cpu.inlining import inline_if_cheap
from xtir.schedule.dlight.cpu.scheduler import CACHED_BYTES, CPUScheduler
from xtir.schedule.dlight.cpu.tiles import ContractionShape, ContractionTiling, unrolled_steps
from xtir.schedule.dlight.strides import cost_of

_MOST_UNROLLED_EPILOGUE = 16
_FEW_TILES = 4


def schedule_contraction(scheduler: CPUScheduler, block: SBlockRV, pending: list[SBlockRV]) -> None:
    """`pending` has the blocks that no strategy has taken yet; some may be folded into this one's copies."""
    TiledContraction(scheduler, block, *choose_reading(scheduler, scheduler.op(block)), pending).tile()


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
        self.scheduler, self.block, self.reading, self.shape, self.tiling = (
            scheduler,
            block,
            reading,
            shape,
            tiling,
        )
        self.packs, self.store = _stage(scheduler, block, reading, shape, tiling, pending)

    def _split(self, under: LoopRV | None) -> list[list[LoopRV]]:
        """The loops over tasks, passes, tiles and steps, and the two of a tile."""
        scheduler, sch, reading, tiling = self.scheduler, self.scheduler.sch, self.reading, self.tiling
        *loops, columns = sch.get_loops(self.block)[-len(scheduler.op(self.block).axes) :]
        first_row, first_step = len(reading.batch), len(reading.batch) + len(reading.rows)
        batch, rows, steps = loops[:first_row], loops[first_row:first_step], loops[first_step:]
        rows = rows or [sch.add_unit_loop(steps[0])]
        row_tiles, row = scheduler.tile(rows[-1], tiling.rows)
        lines, chunks = [*rows[:-1], *row_tiles], []
        if lines and under is None and (tiling.chunks > 1 or sch.get(lines[0]).extent.terms):
            longest = max(range(max(len(rows) - 1, 1)), key=lambda n: scheduler.size(lines[n]))
            chunks, lines[longest] = scheduler.tile(
                lines[longest], -(-scheduler.size(lines[longest]) // tiling.chunks)
            )
        groups, group = scheduler.tile(columns, tiling.panels * tiling.columns)
        panels, column = scheduler.tile(group, tiling.columns)
        passes: list[LoopRV] = []
        if tiling.depth < self.shape.depth:
            length = max(scheduler.size(steps[0]) * tiling.depth // self.shape.depth, 1)
            passes, steps[0] = scheduler.tile(
                steps[0], -(-length // DOT) * DOT if self.shape.dots else length
            )
        usual = unrolled_steps(self.shape, scheduler.target, tiling.rows, tiling.columns // self.shape.lanes)
        usual = 1 if scheduler.size(steps[-1]) % usual else usual
        if not self.shape.dots and (unrolled := scheduler.choose("unrolled_steps", usual, (1, 2, 4, 8))) > 1:
            outer, inner = scheduler.tile(steps.pop(), unrolled)
            steps += [*outer, inner]
            scheduler.unroll(inner)
        return [[*batch, *chunks, *groups], passes, [*lines, *panels], steps, [row, column]]

    def tile(self, under: LoopRV | None = None) -> LoopRV:
        """Returns the loop over its tasks. `under` is a loop of its consumers, in which it is to run."""
        scheduler, sch, block, shape, store = (
            self.scheduler,
            self.scheduler.sch,
            self.block,
            self.shape,
            self.store,
        )
        if under is not None:
            for moved in (store, block):
                sch.compute_at(moved, under, preserve_unit_loops=True)
        # Results that must be transposed gather in a buffer of the task, and leave it in squares.
        is_one_pass = self.tiling.depth == shape.depth
        spill = sch.cache_write(block, 0, "local") if is_one_pass and not shape.stores_tiles else None
        tasks, passes, tiles, steps, (row, column) = self._split(under)
        scheduler.reorder(*tasks, *passes, *tiles, *steps, row, column)
        if tasks and under is None and self.tiling.parallel:
            tasks = scheduler.share(tasks)
        task = tasks[-1] if tasks else sch.add_unit_loop([*passes, *tiles, *steps][0])
        in_registers, tile, each_pass = (
            shape.stores_tiles and not passes,
            [task, *tiles][-1],
            [task, *passes][-1],
        )
        if spill is not None:
            sch.reverse_compute_at(spill, tile)
            _write_tile(scheduler, spill, shape)
        sch.reverse_compute_at(store, tile if in_registers else task)
        for pack in self.packs:
            sch.compute_at(pack, each_pass)
        clear = sch.decompose_reduction(block, [*passes, *steps][0])
        for pack in self.packs:
            schedule_block(scheduler, pack, each_pass, parallel=False)
        # One row only streams its panels. Hints slow that down where a line takes several loads.
        only_streams = shape.lines * shape.rows == 1 and scheduler.target.vector_bytes < 64
        if shape.panel and scheduler.choose("prefetch", int(not only_streams), (0, 1)):
            scheduler.prefetch_next(each_pass, VECTORS)
        scheduler.unroll(row)
        if not (shape.dots and scheduler.tries(self._use_dots, steps[-1], row, column)):
            scheduler.vectorize(column, shape.lanes)
        _write_tile(scheduler, clear, shape)
        if in_registers:
            _write_tile(scheduler, store, shape)
        else:
            schedule_block(scheduler, store, task, parallel=False)
        return task

    def _use_dots(self, step: LoopRV, row: LoopRV, column: LoopRV) -> None:
        sch = self.scheduler.sch
        (_, four), (vectors, lane) = sch.split(step, [None, DOT]), sch.split(column, [None, self.shape.lanes])
        sch.reorder(row, vectors, lane, four)
        sch.tensorize(lane, "dot_16x4_u8i8")
        self.scheduler.unroll(vectors)


def _write_tile(scheduler: CPUScheduler, block: SBlockRV, shape: ContractionShape) -> None:
    *outer, column = scheduler.sch.get_loops(block)
    if cost_of(scheduler.op(block)) <= _MOST_UNROLLED_EPILOGUE:
        scheduler.unroll(*outer[-1:] * (shape.rows > 1))
    scheduler.vectorize(column, shape.lanes)


def _reads_to_pack(
    scheduler: CPUScheduler, reading: Contraction, shape: ContractionShape, tiling: ContractionTiling
) -> list[Access]:
    """A copy pays if many tiles read it, or if several do and the original is far away."""
    loose = [read for read in reading.packed if reading.panel(read, scheduler.target) != tiling.columns]
    if not loose or not all(reading.is_direct(read, tiling.columns) for read in loose):
        return loose
    is_far = shape.depth * shape.columns * shape.element_bytes > CACHED_BYTES
    tiles = shape.lines * -(-shape.rows // tiling.rows)
    pays = not shape.static_rows or tiles > (1 if is_far else _FEW_TILES)
    return loose if scheduler.choose("pack", int(pays), (0, 1)) else []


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
    sch, old = scheduler.sch, reading.walk.block
    order, axes = [*reading.batch, *reading.rows, *reading.steps, reading.columns], [a.var for a in old.axes]

    def layout(*indices: Expr) -> list[Expr]:
        return [
            flat_index([indices[axes.index(d.loop.var)] for d in run], [const(d.size) for d in run])
            for run in order
        ]

    reads = stir.block_buffers(old, "reads")
    loose = _reads_to_pack(scheduler, reading, shape, tiling)
    numbers = sorted({reads.index(read.op.buffer) for read in loose if read.op.buffer in reads})
    sch.transform_block_layout(block, layout)
    packs = [sch.reindex(block, ("read", number)) for number in numbers]
    store = sch.reindex(block, ("write", 0))
    _fold_neighbours(scheduler, packs, store, pending)
    if scheduler.op(block).axes[-1].extent % tiling.columns != 0:
        sch.pad_einsum(block, [1] * (len(order) - 1) + [tiling.columns])
        copies, packs = packs, [sch.get_consumers(pack)[0] for pack in packs]
        for copy in (*copies, sch.get_consumers(block)[0]):
            sch.compute_inline(copy)
    for pack in packs if tiling.panels > 1 else ():
        width = tiling.columns
        sch.transform_layout(pack, ("write", 0), lambda *i, n=width: (i[-1] // n, *i[:-1], i[-1] % n))
    return packs, store


def _fold_neighbours(
    scheduler: CPUScheduler, packs: Sequence[SBlockRV], store: SBlockRV, pending: list[SBlockRV]
) -> None:
    sch = scheduler.sch

    def waiting(blocks: Sequence[SBlockRV]) -> list[SBlockRV]:
        ops = [scheduler.op(block) for block in blocks]
        return [block for block in pending if scheduler.exists(block) and scheduler.op(block) in ops]

    def fold(epilogue: SBlockRV) -> None:
        # Stages that feed the epilogue from the side stand in its way if they come after the contraction.
        while late := [b for b in waiting(sch.get_producers(epilogue)) if scheduler.precedes(store, b)]:
            sch.compute_inline(late[-1])
        sch.reverse_compute_inline(epilogue)

    for producer in waiting([producer for pack in packs for producer in sch.get_producers(pack)]):
        inline_if_cheap(scheduler, producer)
    while len(consumers := sch.get_consumers(store)) == 1 and (epilogues := waiting(consumers)):
        if scheduler.op(epilogues[0]).init is not None or not scheduler.tries(fold, epilogues[0]):
            break
