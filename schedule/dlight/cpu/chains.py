"""Runs two contractions and the stages between them in one task, so attention's scores stay in the cache."""

from __future__ import annotations

from dataclasses import replace

from xtir.schedule.dlight.cpu.blocks import schedule_block
from xtir.schedule.dlight.cpu.contraction import choose_reading
from xtir.schedule.dlight.cpu.groups import schedule_group
from xtir.schedule.dlight.cpu.packing import Product
from xtir.schedule.dlight.cpu.plan import PARALLEL_CYCLES, Plan
from xtir.schedule.dlight.cpu.tiles import Shape
from xtir.schedule.dlight.stages import feeding_stages
from xtir.schedule.handles import SBlockRV

_CACHE_SHARE = 4
"""What passes between the two may fill one part in so many of the level 2 cache."""


def schedule_chain(plan: Plan, first: SBlockRV, last: SBlockRV, pending: list[SBlockRV]) -> None:
    """`first` makes the rows that `last` sums over. Takes the stages between them out of `pending`."""
    sch, (reading, shape, tiling) = plan.sch, choose_reading(plan, plan.op(last))
    blocks = sorted([first, *filter(plan.exists, pending)], key=plan.position)
    feeding = dict(feeding_stages(plan, last, blocks))
    passed = {write.buffer for walk in feeding.values() for write in walk.writes}
    plan.require(first in feeding and not any(read.buffer in passed for read in reading.packed))
    plan.require(shape.batch >= plan.cores and shape.lines == 1 and tiling.depth == shape.depth)
    plan.require(bool(plan.choose("chain", 1, (0,))))
    fitting = plan.target.cache_bytes(2) // _CACHE_SHARE // (shape.depth * shape.element_bytes)
    chunks, panels = -(-shape.rows // max(fitting, 4 * tiling.rows)), -(-shape.columns // tiling.columns)

    def of_one_task(whole: Shape) -> Shape:
        return replace(whole, batch=1, rows=-(-whole.rows // chunks), cores=1)

    plan.choices.focus(first)
    inner = Product(plan, first, *choose_reading(plan, plan.op(first), of_one_task), pending)
    between = [block for block in feeding if block != first and plan.exists(block)]
    plan.choices.focus(last)
    tiling = tiling._replace(chunks=chunks, panels=panels, parallel=tiling.cycles * 4 > PARALLEL_CYCLES)
    task = Product(plan, last, reading, shape, tiling, pending).tile()
    while between := [block for block in between if plan.exists(block)]:
        sch.compute_at(block := between.pop(0), task)
        taken = [block]
        if not plan.tries(schedule_group, plan, block, between[::-1], taken, False):
            schedule_block(plan, block, task, parallel=False)
        between = [block for block in between if block not in taken]
    inner.tile(task)
    pending[:] = [block for block in pending if block not in feeding]
