"""Runs two contractions and the stages between them in one task, so attention's scores stay in the cache."""

from __future__ import annotations

from dataclasses import replace

from xtir.dialects.index.integers import ceil_div
from xtir.dialects.sched.handles import LoopRV, SBlockRV
from xtir.schedule.dlight.cpu.blocks import schedule_block
from xtir.schedule.dlight.cpu.contraction import choose_reading
from xtir.schedule.dlight.cpu.groups import schedule_group
from xtir.schedule.dlight.cpu.packing import TiledContraction
from xtir.schedule.dlight.cpu.scheduler import PARALLEL_CYCLES, CPUScheduler
from xtir.schedule.dlight.cpu.tiles import ContractionShape
from xtir.schedule.dlight.stages import feeding_stages

_CACHE_SHARE = 4
"""What passes between the two may fill one part in so many of the level 2 cache."""


def _schedule_between(scheduler: CPUScheduler, stages: list[SBlockRV], task: LoopRV) -> None:
    """`stages` go from the last to the first."""
    while stages := list(filter(scheduler.exists, stages)):
        block = stages.pop(0)
        scheduler.sch.compute_at(block, task)
        taken: list[SBlockRV] = []
        if not scheduler.tries(schedule_group, scheduler, block, stages[::-1], taken, False):
            schedule_block(scheduler, block, task, parallel=False)
        stages = [stage for stage in stages if stage not in taken]


def schedule_chain(scheduler: CPUScheduler, first: SBlockRV, last: SBlockRV, pending: list[SBlockRV]) -> None:
    """`first` makes the rows that `last` sums over. Takes the stages between them out of `pending`."""
    reading, shape, tiling = choose_reading(scheduler, scheduler.op(last))
    blocks = sorted([first, *filter(scheduler.exists, pending)], key=scheduler.position)
    feeding = dict(feeding_stages(scheduler, last, blocks))
    passed = {write.buffer for walk in feeding.values() for write in walk.writes}
    scheduler.require(first in feeding and not any(read.buffer in passed for read in reading.packed))
    scheduler.require(shape.batch >= scheduler.cores and shape.lines == 1 and tiling.depth == shape.depth)
    scheduler.require(scheduler.decide("chain", True))
    fitting = scheduler.target.cache_bytes(2) // _CACHE_SHARE // (shape.depth * shape.element_bytes)
    chunks = ceil_div(shape.rows, max(fitting, 4 * tiling.rows))

    def of_one_task(whole: ContractionShape) -> ContractionShape:
        return replace(whole, batch=1, rows=ceil_div(whole.rows, chunks), cores=1)

    scheduler.choices.focus(first)
    inner = TiledContraction(
        scheduler, first, *choose_reading(scheduler, scheduler.op(first), of_one_task), pending
    )
    scheduler.choices.focus(last)
    panels = ceil_div(shape.columns, tiling.columns)
    tiling = tiling._replace(chunks=chunks, panels=panels, parallel=tiling.cycles * 4 > PARALLEL_CYCLES)
    task = TiledContraction(scheduler, last, reading, shape, tiling, pending).tile()
    _schedule_between(scheduler, [block for block in feeding if block != first], task)
    inner.tile(task)
    pending[:] = [block for block in pending if block not in feeding]
