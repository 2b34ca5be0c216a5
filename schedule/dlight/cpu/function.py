"""Schedules every stage of a function, each by the strategy that fits it."""

from __future__ import annotations

from xtir.dialects.sched.handles import LoopRV, SBlockRV
from xtir.dialects.support.target import Target
from xtir.passes.analysis.accesses import Analysis
from xtir.passes.analysis.loops import obstacle
from xtir.passes.manager.module import PrimFunc
from xtir.schedule.core.lookups import child_blocks, whole_nest
from xtir.schedule.core.pieces import schedule_in_pieces
from xtir.schedule.core.schedule import Schedule
from xtir.schedule.dlight.attention import may_end_attention
from xtir.schedule.dlight.choices import Choices
from xtir.schedule.dlight.cpu.attention import schedule_attention
from xtir.schedule.dlight.cpu.block_products import schedule_block_product
from xtir.schedule.dlight.cpu.blocks import schedule_block
from xtir.schedule.dlight.cpu.chains import schedule_blockwise, schedule_chain
from xtir.schedule.dlight.cpu.contraction import readings
from xtir.schedule.dlight.cpu.groups import schedule_group
from xtir.schedule.dlight.cpu.inlining import inline_if_cheap
from xtir.schedule.dlight.cpu.packing import schedule_contraction
from xtir.schedule.dlight.cpu.scheduler import CPUScheduler
from xtir.schedule.dlight.stages import (
    is_hand_scheduled,
    is_stage,
    untangle_axes,
)
from xtir.schedule.dlight.strides import count


def schedule_function(func: PrimFunc, target: Target, choices: Choices) -> Schedule:
    """Nests in which a loop already has a kind or an annotation are left as they are."""
    return schedule_in_pieces(
        func, lambda sch, blocks: _schedule_blocks(CPUScheduler(sch, target, choices), blocks)
    )


def _schedule_contractions(
    scheduler: CPUScheduler, contractions: list[SBlockRV], pending: list[SBlockRV]
) -> None:
    if len(contractions) == 1 and len(pending) > 2:
        if scheduler.tries(schedule_blockwise, scheduler, contractions[0], pending):
            return
    if len(contractions) == 2:
        first, last = contractions
        if scheduler.tries(schedule_chain, scheduler, first, last, pending):
            return
    for block in scheduler.each(reversed(contractions)):
        if not scheduler.tries(schedule_contraction, scheduler, block, pending):
            scheduler.remarks.append(
                f'block "{scheduler.op(block).label}" gets no tile of registers: {scheduler.refusal}'
            )
            schedule_block(scheduler, block, parallel=True)


def _schedule_blocks(scheduler: CPUScheduler, blocks: list[SBlockRV]) -> None:
    blocks = [block for block in scheduler.each(blocks) if not is_hand_scheduled(scheduler.op(block))]
    stages = [block for block in blocks if is_stage(scheduler.op(block))]
    _schedule_shared_nests(scheduler, [block for block in blocks if block not in stages])

    if scheduler.tries(schedule_block_product, scheduler, stages):
        stages.clear()
    for block in stages[::-1]:
        is_attention = scheduler.exists(block) and may_end_attention(
            scheduler, block, stages[: stages.index(block)]
        )
        if is_attention and scheduler.tries(schedule_attention, scheduler, block, stages):
            break
    for block in stages:
        untangle_axes(scheduler, block)
    for block in scheduler.each(stages[::-1]):
        if inline_if_cheap(scheduler, block):
            stages.remove(block)
    contractions = [block for block in stages if readings(scheduler.op(block))]
    pending = [block for block in stages if block not in contractions]
    _schedule_contractions(scheduler, contractions, pending)
    pending = list(filter(scheduler.exists, pending))
    while pending:
        last = pending.pop()
        scheduler.choices.focus(last)
        taken: list[SBlockRV] = []
        if not scheduler.tries(schedule_group, scheduler, last, pending, taken, True):
            schedule_block(scheduler, last, parallel=True)
        pending = [block for block in pending if block not in taken]
    scheduler.finish()


def _shared_loop(scheduler: CPUScheduler, block: SBlockRV) -> LoopRV | None:
    """The outermost loop around a block that iterates, if it runs more than that one block."""
    op = scheduler.op(block)
    outermost = next((loop for loop in scheduler.sch.get_loops(block) if scheduler.size(loop) > 1), None)
    if outermost is None:
        return None
    is_own = whole_nest(op).is_ancestor(scheduler.sch.op_of(outermost)) and not child_blocks(op)
    return None if is_own else outermost


def _schedule_shared_nests(scheduler: CPUScheduler, blocks: list[SBlockRV]) -> None:
    """Blocks that share loops, or hold other blocks, keep their places."""
    sch = scheduler.sch
    spread: list[LoopRV] = []
    for block in scheduler.each(blocks):
        shared = _shared_loop(scheduler, block)
        if shared is not None and obstacle(Analysis(sch.op_of(shared)), sch.op_of(shared), privatize=True):
            shared = None  # as a loop over time is: each of its steps is shared among the threads
        if shared is not None and all(sch.op_of(shared) is not sch.op_of(loop) for loop in spread):
            accesses = Analysis(sch.op_of(shared)).accesses(sch.op_of(shared))
            spread.append(shared)
            scheduler.spread([shared], sum(count(access.loops) for access in accesses) / 8)
        _schedule_leaves(scheduler, block, parallel=shared is None)


def _schedule_leaves(scheduler: CPUScheduler, block: SBlockRV, *, parallel: bool) -> None:
    children = scheduler.sch.get_child_blocks(block)
    for child in children:
        _schedule_leaves(scheduler, child, parallel=parallel)
    if not children:
        schedule_block(scheduler, block, parallel=parallel)
