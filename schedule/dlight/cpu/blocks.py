"""Chooses the loops of one block, wherever it stands."""

from __future__ import annotations

from xtir.dialects import tirx
from xtir.dialects.rewriting import find
from xtir.dialects.sched.handles import LoopRV, SBlockRV
from xtir.schedule.dlight.cpu.pointwise import schedule_pointwise
from xtir.schedule.dlight.cpu.reducing import schedule_reduction, share_steps
from xtir.schedule.dlight.cpu.scheduler import CPUScheduler
from xtir.schedule.dlight.scheduler import Nest
from xtir.schedule.dlight.stages import (
    untangled,
)
from xtir.schedule.dlight.strides import cost_of, count


def schedule_block(
    scheduler: CPUScheduler, block: SBlockRV, under: LoopRV | None = None, *, parallel: bool
) -> None:
    """Order, tile and vectorize the loops that the block has to itself below `under`."""
    nest = untangled(scheduler, block, under)
    if not nest.dims or not nest.writes:
        return
    if not find(nest.block, tirx.ForOp) and not find(nest.block, tirx.WhileOp):
        reduces = any(dim.carries for dim in nest.dims)
        if reduces and parallel and scheduler.tries(_in_parts, scheduler, nest):
            return
        nest = scheduler.nest(block, under) if scheduler.op(block) is not nest.block else nest
        if scheduler.tries(schedule_reduction if reduces else schedule_pointwise, scheduler, nest, parallel):
            return
    deepest = max(count(access.loops) for access in nest.accesses)
    free = [nest[dim] for dim in nest.dims if not dim.carries][:1]
    scheduler.spread(free, deepest * cost_of(nest.block) * parallel)


def _in_parts(scheduler: CPUScheduler, nest: Nest) -> None:
    partial = share_steps(scheduler, nest)
    scheduler.require(partial is not None)
    assert partial is not None
    schedule_reduction(scheduler, scheduler.nest(partial), True)
    schedule_block(scheduler, nest.handle, parallel=False)
