"""Runs contractions and the stages around them in one task, so that what they pass on stays in the cache."""

from __future__ import annotations

import itertools
from dataclasses import replace

from xdsl.ir import SSAValue

from xtir.dialects.index import Call
from xtir.dialects.index.integers import ceil_div
from xtir.dialects.sched.handles import LoopRV, SBlockRV
from xtir.schedule.dlight.cpu.blocks import schedule_block
from xtir.schedule.dlight.cpu.contraction import choose_reading, readings
from xtir.schedule.dlight.cpu.groups import schedule_group
from xtir.schedule.dlight.cpu.packing import TiledContraction
from xtir.schedule.dlight.cpu.scheduler import PARALLEL_CYCLES, CPUScheduler
from xtir.schedule.dlight.cpu.tiles import ContractionShape, choose_tiling
from xtir.schedule.dlight.scheduler import Nest
from xtir.schedule.dlight.stages import feeding_stages
from xtir.schedule.dlight.strides import Dim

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


def _block_sizes(nest: Nest, passed: set[SSAValue], count: int) -> dict[Dim, int]:
    """The loops that move along the first axes of the `passed` buffers, and their steps for each move."""
    sizes: dict[Dim, int] = {}
    for read in nest.inputs:
        if read.buffer not in passed:
            continue
        for index, dim in itertools.product(read.indices[:count], nest.dims):
            call = index.atom
            if index == dim.loop.var.expr:
                sizes[dim] = 1
            elif isinstance(call, Call) and call.kind == "floordiv" and call.lhs == dim.loop.var.expr:
                sizes[dim] = call.rhs.offset
    return {dim: sizes[dim] for dim in nest.dims if dim in sizes}


def schedule_blockwise(scheduler: CPUScheduler, product: SBlockRV, pending: list[SBlockRV]) -> None:
    """For batches of products with the same weights, between stages of their own: a task does one batch.

    Winograd's convolution is such. Takes all the stages out of `pending`.
    """
    *others, last = sorted([product, *filter(scheduler.exists, pending)], key=scheduler.position)
    feeding = dict(feeding_stages(scheduler, last, others))
    scheduler.require(product in feeding and len(feeding) == len(others))
    after = list(itertools.takewhile(lambda block: block != product, feeding))
    before = list(feeding)[len(after) + 1 :]
    reading = readings(scheduler.op(product))[-1]
    scheduler.require(bool(before and after and reading.batch) and len(reading.rows) > 1)
    first_of_batch = reading.walk.loops.index(reading.batch[0][0].loop)
    nest = scheduler.nest(last)
    passed = {write.buffer for walk in feeding.values() for write in walk.writes}
    sizes = _block_sizes(nest, passed, first_of_batch)
    scheduler.require(bool(sizes) and scheduler.decide("blockwise", True))

    tasks: list[LoopRV] = []
    inner = {dim: [nest[dim]] for dim in nest.dims if dim not in sizes}
    for dim, size in sizes.items():
        task, *inner[dim] = scheduler.sch.split(nest[dim], [None, size]) if size > 1 else [nest[dim]]
        tasks.append(task)
    scheduler.reorder(*tasks, *nest.with_tiles(nest.dims, inner))
    task = scheduler.share(tasks)[-1]
    for block in after:
        scheduler.sch.compute_at(block, task)
    scheduler.choices.focus(product)
    shape = replace(reading.shape(scheduler.target), lines=1, static_rows=True, cores=1)
    TiledContraction(scheduler, product, reading, shape, choose_tiling(scheduler, shape), []).tile(task)
    _schedule_between(scheduler, before, task)
    if not scheduler.tries(schedule_group, scheduler, last, after[::-1], [], False):
        for block in (*after, last):
            schedule_block(scheduler, block, task, parallel=False)
    pending.clear()
