"""Schedules every stage of a function, each by the strategy that fits it."""

from __future__ import annotations

from xtir.dialects.target import Target
from xtir.passes.analysis.accesses import Analysis
from xtir.schedule.api import Schedule
from xtir.schedule.dlight.choices import Choices
from xtir.schedule.dlight.cpu.blocks import schedule_block
from xtir.schedule.dlight.cpu.chains import schedule_chain
from xtir.schedule.dlight.cpu.contraction import readings
from xtir.schedule.dlight.cpu.groups import schedule_group
from xtir.schedule.dlight.cpu.inlining import inline_if_cheap
from xtir.schedule.dlight.cpu.packing import schedule_contraction
from xtir.schedule.dlight.cpu.plan import Plan
from xtir.schedule.dlight.stages import (
    is_hand_scheduled,
    is_stage,
    untangle_axes,
)
from xtir.schedule.dlight.strides import count
from xtir.schedule.handles import SBlockRV
from xtir.schedule.lookups import child_blocks, whole_nest
from xtir.schedule.pieces import schedule_in_pieces
from xtir.script.module import PrimFunc


def schedule_function(func: PrimFunc, target: Target, choices: Choices) -> Schedule:
    """Nests in which a loop already has a kind or an annotation are left as they are."""
    return schedule_in_pieces(func, lambda sch, blocks: _schedule_blocks(Plan(sch, target, choices), blocks))


def _schedule_blocks(plan: Plan, blocks: list[SBlockRV]) -> None:
    blocks = [block for block in plan.each(blocks) if not is_hand_scheduled(plan.op(block))]
    stages = [block for block in blocks if is_stage(plan.op(block))]
    _schedule_shared_nests(plan, [block for block in blocks if block not in stages])

    for block in stages:
        untangle_axes(plan, block)
    stages = [block for block in plan.each(stages[::-1]) if not inline_if_cheap(plan, block)][::-1]
    contractions = [block for block in stages if readings(plan.op(block))]
    pending = [block for block in stages if block not in contractions]
    if len(contractions) == 2 and plan.tries(schedule_chain, plan, *contractions, pending):
        contractions = []
    for block in plan.each(reversed(contractions)):
        if not plan.tries(schedule_contraction, plan, block, pending):
            schedule_block(plan, block, parallel=True)
    pending = [block for block in pending if plan.exists(block)]
    while pending:
        last, taken = pending.pop(), []
        plan.choices.focus(last)
        if not plan.tries(schedule_group, plan, last, pending, taken):
            schedule_block(plan, last, parallel=True)
        pending = [block for block in pending if block not in taken]
    plan.finish()


def _schedule_shared_nests(plan: Plan, blocks: list[SBlockRV]) -> None:
    """Blocks that share loops, or hold other blocks, keep their places."""
    sch, spread = plan.sch, []
    for block in plan.each(blocks):
        op, loops = plan.op(block), sch.get_loops(block)
        outermost = [loop for loop in loops if plan.size(loop) > 1][:1]
        shared = bool(outermost) and (
            child_blocks(op) or not whole_nest(op).is_ancestor(sch.get(outermost[0]))
        )
        if shared and all(sch.get(outermost[0]) is not sch.get(loop) for loop in spread):
            accesses = Analysis(op).accesses(sch.get(outermost[0]))
            spread += outermost
            plan.spread(outermost, sum(count(access.loops) for access in accesses) / 8)
        _schedule_leaves(plan, block, parallel=not shared)


def _schedule_leaves(plan: Plan, block: SBlockRV, *, parallel: bool) -> None:
    children = plan.sch.get_child_blocks(block)
    for child in children:
        _schedule_leaves(plan, child, parallel=parallel)
    if not children:
        schedule_block(plan, block, parallel=parallel)
