"""Chooses the loops of one block, wherever it stands."""

from __future__ import annotations

from xtir.dialects import tirx
from xtir.dialects.rewriting import find
from xtir.schedule.dlight.cpu.plan import Plan
from xtir.schedule.dlight.cpu.pointwise import schedule_pointwise
from xtir.schedule.dlight.cpu.reducing import schedule_reduction, share_steps
from xtir.schedule.dlight.plan import Nest
from xtir.schedule.dlight.stages import (
    untangled,
)
from xtir.schedule.dlight.strides import cost_of, count
from xtir.schedule.handles import LoopRV, SBlockRV


def schedule_block(plan: Plan, block: SBlockRV, under: LoopRV | None = None, *, parallel: bool) -> None:
    """Order, tile and vectorize the loops that the block has to itself below `under`."""
    nest = untangled(plan, block, under)
    if not nest.dims or not nest.writes:
        return
    if not find(nest.block, tirx.ForOp) and not find(nest.block, tirx.WhileOp):
        reduces = any(dim.carries for dim in nest.dims)
        if reduces and parallel and plan.tries(_in_parts, plan, nest):
            return
        nest = plan.nest(block, under) if plan.op(block) is not nest.block else nest
        if plan.tries(schedule_reduction if reduces else schedule_pointwise, plan, nest, parallel):
            return
    deepest = max(count(access.loops) for access in nest.accesses)
    free = [nest[dim] for dim in nest.dims if not dim.carries][:1]
    plan.spread(free, deepest * cost_of(nest.block) * parallel)


def _in_parts(plan: Plan, nest: Nest) -> None:
    partial = share_steps(plan, nest)
    plan.require(partial is not None)
    assert partial is not None
    schedule_reduction(plan, plan.nest(partial), True)
    schedule_block(plan, nest.handle, parallel=False)
