"""Chooses the loops of one block, wherever it stands."""

from __future__ import annotations

from xtir.dialects import tirx
from xtir.dialects.rewriting import find
from xtir.schedule.dlight.cpu.plan import Nest, Plan
from xtir.schedule.dlight.cpu.pointwise import schedule_pointwise
from xtir.schedule.dlight.cpu.reducing import schedule_reduction, share_steps
from xtir.schedule.dlight.strides import IRREGULAR, Dim, Walk, cost_of, count
from xtir.schedule.handles import LoopRV, SBlockRV


def _cut(walk: Walk) -> tuple[Dim, int] | None:
    """A loop that an index divides, and the length of its inner part."""
    cuts = (
        (dim, call.rhs.offset // stride)
        for dim in walk.dims
        for access, place in walk.places.items()
        if dim.static and dim.strides[access] == IRREGULAR
        for call in place.calls()
        if call.divides and not call.rhs.terms and (stride := call.lhs.stride(dim.loop.var) or 0) > 0
        if call.rhs.offset % stride == 0
    )
    return next(((dim, size) for dim, size in cuts if 1 < size < dim.size and dim.size % size == 0), None)


def untangled(plan: Plan, block: SBlockRV, under: LoopRV | None = None) -> Nest:
    """The block's nest, with each loop split where an index divides it, as those of a reshape do."""
    while (cut := _cut(nest := plan.nest(block, under))) is not None:
        if not plan.tries(plan.sch.split, nest[cut[0]], [None, cut[1]]):
            break
    return nest


def untangle_axes(plan: Plan, block: SBlockRV) -> None:
    """The same for the axes of a reduction, so that a grouped convolution shows its groups as a batch."""
    while plan.op(block).init is not None and (cut := _cut(walk := Walk.over_axes(plan.op(block)))):
        n, size = [loop.var for loop in walk.loops].index(cut[0].loop.var), cut[1]
        split = lambda *i, n=n, size=size: (*i[:n], i[n] // size, i[n] % size, *i[n + 1 :])  # noqa: E731
        if not plan.tries(plan.sch.transform_block_layout, block, split):
            break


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
