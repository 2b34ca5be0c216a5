"""The stages of a function: which feed which, and in which order their loops meet memory."""

from __future__ import annotations

from xdsl.ir import Operation

from xtir.dialects import stir, tirx
from xtir.dialects.rewriting import ancestors, find
from xtir.dialects.sched.handles import LoopRV, SBlockRV
from xtir.passes.analysis.accesses import Access, Analysis, is_temporary
from xtir.schedule.core.lookups import child_blocks, whole_nest
from xtir.schedule.dlight.scheduler import Nest, Scheduler
from xtir.schedule.dlight.strides import IRREGULAR, Dim, Walk, count, panel_width

_NEAR = 4
"""Elements up to so far apart are as good as neighbours."""


def statement_of(op: Operation) -> Operation:
    """The statement of the function that holds `op`."""
    return [op, *ancestors(op)][-2]


def is_stage(block: stir.BlockOp) -> bool:
    """Whether the block has a nest of the function to itself."""
    return whole_nest(block) is statement_of(block) and not child_blocks(block)


def is_hand_scheduled(block: stir.BlockOp) -> bool:
    return any(loop.kind != "serial" or loop.attributes for loop in find(statement_of(block), tirx.ForOp))


def instances(scheduler: Scheduler, block: SBlockRV) -> int:
    return count(Analysis(scheduler.op(block)).at(scheduler.op(block)).loops)


def feeding_stages(
    scheduler: Scheduler, last: SBlockRV, candidates: list[SBlockRV]
) -> list[tuple[SBlockRV, Walk]]:
    """The candidates whose results reach `last` and nothing else, from the last to the first."""
    members, found = [scheduler.op(last)], []
    for block in reversed(candidates):
        stage = Walk.over_axes(scheduler.op(block))
        outputs = [write.buffer for write in stage.writes]
        users = [use.operation for buffer in outputs for use in buffer.uses]
        outside = [user for user in users if not stage.block.is_ancestor(user)]
        if outside and all(map(is_temporary, outputs)):
            if all(any(member.is_ancestor(user) for member in members) for user in outside):
                members.append(stage.block)
                found.append((block, stage))
    return found


def _cut(walk: Walk, keep_panels: bool = False) -> tuple[Dim, int] | None:
    """A loop that an index divides, and the length of its inner part."""
    cuts = (
        (dim, call.rhs.offset // stride)
        for dim in walk.dims
        for access, place in walk.places.items()
        if dim.static and dim.strides[access] == IRREGULAR and not (keep_panels and panel_width(access.op))
        for call in place.calls()
        if call.divides and not call.rhs.terms and (stride := call.lhs.stride(dim.loop.var) or 0) > 0
        if call.rhs.offset % stride == 0
    )
    return next(((dim, size) for dim, size in cuts if 1 < size < dim.size and dim.size % size == 0), None)


def untangled(scheduler: Scheduler, block: SBlockRV, under: LoopRV | None = None) -> Nest:
    """The block's nest, with each loop split where an index divides it, as those of a reshape do."""
    while (cut := _cut(nest := scheduler.nest(block, under))) is not None:
        if not scheduler.tries(scheduler.sch.split, nest[cut[0]], [None, cut[1]]):
            break
    return nest


def untangle_axes(scheduler: Scheduler, block: SBlockRV) -> None:
    """The same for the axes of a reduction, so that a grouped convolution shows its groups as a batch."""
    while scheduler.op(block).init is not None and (
        cut := _cut(walk := Walk.over_axes(scheduler.op(block)), True)
    ):
        n, size = [loop.var for loop in walk.loops].index(cut[0].loop.var), cut[1]
        split = lambda *i, n=n, size=size: (*i[:n], i[n] // size, i[n] % size, *i[n + 1 :])  # noqa: E731
        if not scheduler.tries(scheduler.sch.transform_block_layout, block, split):
            break


def leading_access(walk: Walk) -> Access:
    """The access whose order in memory the loops should follow."""
    return max(walk.accesses, key=lambda a: (walk.footprint(a), not is_temporary(a.buffer), a.writes))


def in_memory_order(walk: Walk, dims: list[Dim]) -> list[Dim]:
    leader = leading_access(walk)
    return sorted(dims, key=lambda dim: -(abs(dim.strides[leader]) or IRREGULAR))


def transposed_pair(walk: Walk) -> tuple[Dim, Dim] | None:
    """A loop along which an input is contiguous, and another along which the output is."""
    for along in (dim for dim in walk.dims if all(dim.strides[write] == 1 for write in walk.writes)):
        for read in walk.inputs:
            if _NEAR < along.strides[read] < IRREGULAR:
                for across in (dim for dim in walk.dims if dim.strides[read] == 1):
                    return across, along
    return None


def slides(walk: Walk, dim: Dim) -> bool:
    """Whether a window of the steps slides along a loop."""
    steps = {other.loop.var for other in walk.dims if other.carries}
    return not dim.carries and any(
        dim.loop.var in e.vars and steps & e.vars for read in walk.inputs for e in read.indices
    )
