"""Chooses the loops of one block, wherever it stands."""

from __future__ import annotations

from xtir.dialects.sched.handles import LoopRV, SBlockRV
from xtir.schedule.dlight.cpu.pointwise import schedule_pointwise
from xtir.schedule.dlight.cpu.reducing import schedule_reduction, share_steps
from xtir.schedule.dlight.cpu.scheduler import CPUScheduler
from xtir.schedule.dlight.scheduler import Nest
from xtir.schedule.dlight.stages import (
    untangled,
)
from xtir.schedule.dlight.strides import cost_of, count, has_loops


def schedule_block(
    scheduler: CPUScheduler, block: SBlockRV, under: LoopRV | None = None, *, parallel: bool
) -> None:
    """Order, tile and vectorize the loops that the block has to itself below `under`."""
    nest = untangled(scheduler, block, under)
    if not nest.dims or not nest.writes:
        return
    if has_loops(nest.block):
        scheduler.remarks.append(f'block "{nest.block.label}" stays scalar, as it has loops of its own')
    else:
        if nest.steps and parallel and scheduler.tries(_in_parts, scheduler, nest):
            return
        if scheduler.op(block) is not nest.block:
            nest = scheduler.nest(block, under)
        strategy = schedule_reduction if nest.steps else schedule_pointwise
        if scheduler.tries(strategy, scheduler, nest, parallel):
            return
        scheduler.remarks.append(f'block "{nest.block.label}" stays scalar: {scheduler.refusal}')
    if parallel:
        deepest = max(count(access.loops) for access in nest.accesses)
        scheduler.spread(nest.loops_of(nest.free[:1]), deepest * cost_of(nest.block))


def _in_parts(scheduler: CPUScheduler, nest: Nest) -> None:
    partial = share_steps(scheduler, nest)
    schedule_reduction(scheduler, scheduler.nest(partial), True)
    schedule_block(scheduler, nest.handle, parallel=False)
