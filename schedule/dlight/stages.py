"""The stages of a function: which feed which, and in which order their loops meet memory."""

from __future__ import annotations

import itertools
from collections.abc import Iterable, Sequence
from functools import partial
from typing import NamedTuple

from xdsl.ir import Operation

from xtir.dialects import stir, tirx
from xtir.dialects.index import Call, Expr, const
from xtir.dialects.index.expr import flat_index
from xtir.dialects.kernels.rewriting import ancestors, enclosing, find, users
from xtir.dialects.sched.handles import LoopRV, SBlockRV
from xtir.passes.analysis.accesses import Access, Analysis, is_temporary
from xtir.schedule.core.lookups import child_blocks, whole_nest
from xtir.schedule.dlight.scheduler import Nest, Scheduler
from xtir.schedule.dlight.strides import IRREGULAR, Dim, Walk, cost_of, count, panel_width

_LARGEST_BODY = 2000
_LONGEST_RAGGED_PERIOD = 8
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


def is_open_stage(block: stir.BlockOp) -> bool:
    return is_stage(block) and not is_hand_scheduled(block)


def instances(scheduler: Scheduler, block: SBlockRV) -> int:
    return count(Analysis(scheduler.op(block)).at(scheduler.op(block)).loops)


class Temporary(NamedTuple):
    """The buffer that a stage's only store writes, and how it is read."""

    store: tirx.StoreOp
    reads: list[Access]
    """One for each distinct load."""
    elements: int
    """About how many instances the stage has."""

    @staticmethod
    def of(block: stir.BlockOp) -> Temporary | None:
        stores = find(block, tirx.StoreOp)
        if len(stores) != 1 or not is_temporary(stores[0].buffer):
            return None
        analysis = Analysis(block)
        reads = [access for access in analysis.accesses_to(stores[0].buffer) if not access.writes]
        distinct = {(read.op.parent, read.op.exprs): read for read in reads}
        return Temporary(stores[0], list(distinct.values()), count(analysis.at(block).loops))

    @property
    def uses(self) -> int:
        return sum(count(read.loops) for read in self.reads)

    @property
    def is_reused(self) -> bool:
        """Whether inlining would compute elements more than once."""
        return self.uses > self.elements

    def consumers(self) -> list[stir.BlockOp] | None:
        """None if one is no block, or too large to take more."""
        found: list[stir.BlockOp] = []
        for block in dict.fromkeys(enclosing(read.op, stir.BlockOp) for read in self.reads):
            if block is None or cost_of(block) > _LARGEST_BODY:
                return None
            found.append(block)
        return found


def feeding_stages(
    scheduler: Scheduler, last: SBlockRV, candidates: list[SBlockRV]
) -> list[tuple[SBlockRV, Walk]]:
    """The candidates whose results reach `last` and nothing else, from the last to the first."""
    members = [scheduler.op(last)]
    found: list[tuple[SBlockRV, Walk]] = []
    for block in reversed(candidates):
        stage = Walk.over_axes(scheduler.op(block))
        outputs = [write.buffer for write in stage.writes]
        outside = [user for user in users(*outputs) if not stage.block.is_ancestor(user)]
        if not outside or not all(map(is_temporary, outputs)):
            continue
        if all(any(member.is_ancestor(user) for member in members) for user in outside):
            members.append(stage.block)
            found.append((block, stage))
    return found


def _period(call: Call, dim: Dim) -> int | None:
    """How many iterations of a loop lie between two steps of a division."""
    stride = call.lhs.stride(dim.loop.var) or 0
    if not call.divides or call.rhs.terms or stride <= 0 or call.rhs.offset % stride:
        return None
    period = call.rhs.offset // stride
    return period if 1 < period < dim.size else None


def _is_worth_cutting(walk: Walk, dim: Dim, call: Call, period: int, of_axes: bool) -> bool:
    """Loops may have a ragged last part. A short period along the rows of a copy is left to shuffles."""
    is_even = dim.static and dim.size % period == 0
    if of_axes or walk.steps:
        return is_even
    if period <= _NEAR and all(dim.strides[write] == 1 for write in walk.writes):
        return False
    return is_even or (call.lhs == dim.loop.var.expr and period <= _LONGEST_RAGGED_PERIOD)


def _cut(walk: Walk, of_axes: bool = False) -> tuple[Dim, int] | None:
    """A loop that an index divides, and the length of its inner part."""
    for dim, access in itertools.product(walk.dims, walk.accesses):
        if dim.strides[access] != IRREGULAR or (of_axes and panel_width(access.op)):
            continue
        for call in walk.places[access].calls():
            period = _period(call, dim)
            if period is not None and _is_worth_cutting(walk, dim, call, period, of_axes):
                return dim, period
    return None


def untangled(scheduler: Scheduler, block: SBlockRV, under: LoopRV | None = None) -> Nest:
    """The block's nest, with each loop split where an index divides it, as those of a reshape do."""
    while True:
        nest = scheduler.nest(block, under)
        cut = _cut(nest)
        if cut is None:
            return nest
        dim, size = cut
        if not scheduler.tries(scheduler.sch.split, nest[dim], [None, size]):
            return nest


def _split_axis(axis: int, size: int, *indices: Expr) -> list[Expr]:
    return [*indices[:axis], indices[axis] // size, indices[axis] % size, *indices[axis + 1 :]]


def untangle_axes(scheduler: Scheduler, block: SBlockRV) -> None:
    """The same for the axes of a reduction, so that a grouped convolution shows its groups as a batch."""
    while scheduler.op(block).init is not None:
        walk = Walk.over_axes(scheduler.op(block))
        cut = _cut(walk, of_axes=True)
        if cut is None:
            return
        dim, size = cut
        index_map = partial(_split_axis, walk.loops.index(dim.loop), size)
        if not scheduler.tries(scheduler.sch.transform_block_layout, block, index_map):
            return


def leading_access(walk: Walk) -> Access:
    """The access whose order in memory the loops should follow."""
    return max(walk.accesses, key=lambda a: (walk.footprint(a), not is_temporary(a.buffer), a.writes))


def in_memory_order(walk: Walk, dims: Iterable[Dim]) -> list[Dim]:
    leader = leading_access(walk)
    return sorted(dims, key=lambda dim: -(abs(dim.strides[leader]) or IRREGULAR))


def transposed_pair(walk: Walk) -> tuple[Dim, Dim] | None:
    """A loop along which an input is contiguous, and another along which the output is."""
    for along in walk.dims:
        if any(along.strides[write] != 1 for write in walk.writes):
            continue
        for read, across in itertools.product(walk.inputs, walk.dims):
            if _NEAR < along.strides[read] < IRREGULAR and across.strides[read] == 1:
                return across, along
    return None


def slides(walk: Walk, dim: Dim) -> bool:
    """Whether a window of the steps slides along a loop."""
    if dim.carries:
        return False
    steps = {step.loop.var for step in walk.steps}
    indices = [index for read in walk.inputs for index in read.indices]
    return any(dim.loop.var in index.vars and steps & index.vars for index in indices)


def fused_axes(walk: Walk, runs: Sequence[Sequence[Dim]], *indices: Expr) -> list[Expr]:
    """The index map that makes one axis of each run. `walk` is over the axes of a block."""
    index_of = dict(zip(walk.loops, indices))
    return [flat_index([index_of[dim.loop] for dim in run], [const(dim.size) for dim in run]) for run in runs]
