"""Schedules a product that is summed group by group, as that with weights in a block format is.

parallel for each chunk of rows, for each panel:
    unpack the panel's codes and scales
    for each tile of rows, for each group:
        sums = dot products of the group; tile += sums * scales

One row reads each weight once, and so unpacks it in registers.
"""

from __future__ import annotations

import math

from xdsl.dialects.func import FuncOp

from xtir.dialects import stir
from xtir.dialects.core import buffers
from xtir.dialects.kernels.rewriting import enclosing
from xtir.dialects.sched.handles import LoopRV, SBlockRV
from xtir.dialects.support import dots
from xtir.dialects.support.dots import Dot
from xtir.dialects.support.dtypes import holds
from xtir.passes.analysis.products import block_product_in, factors_of, short_steps_of
from xtir.schedule.dlight.cpu.scheduler import PARALLEL_CYCLES, CPUScheduler
from xtir.schedule.intrinsics.dots import intrinsic_name

_FROM_MEMORY = 16
"""The cycles that the weights of one step of a panel take to arrive."""
_TILES_OF_A_CHUNK = 22
"""They repay the unpacking of a panel."""


def _dot_of(scheduler: CPUScheduler, sums: stir.BlockOp) -> Dot:
    lhs, rhs = (buffers.dtype_of(load.buffer) for load in factors_of(sums))

    def fits(dot: Dot) -> bool:
        is_exact = not dot.chain or dot.steps <= short_steps_of(sums)
        return dot.lhs is lhs and holds(dot.rhs, rhs) and sums.axes[-1].extent == dot.depth and is_exact

    options = *dots.for_codes(dots.dots_of(scheduler.target)), dots.multiply_add(scheduler.target)
    return scheduler.needed(next(filter(fits, options), None))


def _in_vectors(scheduler: CPUScheduler, block: SBlockRV, dot: Dot, has_rows: bool) -> None:
    """For a block whose last loop is over the columns of a panel."""
    *outer, column = scheduler.sch.get_loops(block)
    vector, lane = scheduler.sch.split(column, [None, dot.lanes])
    scheduler.unroll(*(outer[-1:] if has_rows else ()), vector)
    scheduler.vectorize(lane, dot.lanes)


def _loops(scheduler: CPUScheduler, block: SBlockRV, dot: Dot) -> tuple[list[LoopRV], list[LoopRV]]:
    """Its loops, apart from that over the steps of one dot product, if there is such a last one."""
    loops = scheduler.sch.get_loops(block)
    count = len(loops) - (dot.depth > 1)
    scheduler.require(count > 2)
    return loops[:count], loops[count:]


def _unpack(scheduler: CPUScheduler, block: SBlockRV, dot: Dot, dots_of_a_group: int) -> None:
    (*_, number, column), steps = _loops(scheduler, block, dot)
    vector, lane = scheduler.sch.split(column, [None, dot.lanes])
    scheduler.unroll(scheduler.tile(number, dots_of_a_group)[1], vector)
    scheduler.vectorize(scheduler.fuse([lane, *steps]), dot.lanes * dot.depth)


def _multiply(scheduler: CPUScheduler, sums: SBlockRV, dot: Dot, has_rows: bool) -> None:
    sch = scheduler.sch
    weight_type = buffers.dtype_of(factors_of(scheduler.op(sums))[1].buffer)
    (*outer, column, number), steps = _loops(scheduler, sums, dot)
    rows = outer[-1:] if has_rows else []
    sch.reorder(number, *rows, column, *steps)
    _in_vectors(scheduler, sch.decompose_reduction(sums, number), dot, has_rows)
    vector, lane = sch.split(column, [None, dot.lanes])
    if dot.chain > 1:
        number, link = sch.split(number, [None, dot.chain])
        steps.insert(0, link)
    scheduler.reorder(number, *rows, vector, lane, *steps)
    if steps:
        sch.tensorize(lane, intrinsic_name(dot, weight_type))
    else:
        scheduler.vectorize(lane, dot.lanes)
    scheduler.unroll(*rows, vector)
    if not has_rows:  # each step has its own shifts
        scheduler.unroll(number)


def _tile(scheduler: CPUScheduler, scaled: SBlockRV, cycles: int) -> tuple[LoopRV, LoopRV, LoopRV]:
    """The loops of a task, of a tile and of a group. With one row, a task is a tile."""
    sch = scheduler.sch
    *lines, panel, column, group = sch.get_loops(scaled)
    moving = [loop for loop in lines if sch.op_of(loop).extent != 1]
    if not moving:
        sch.reorder(group, column)
        (task,) = scheduler.spread([panel], cycles)
        return task, task, group
    usual = 6 if scheduler.target.vector_registers >= 32 else 4
    height = min(scheduler.choose("rows", usual, range(2, 9)), scheduler.size(moving[-1]))
    chunks, rows = scheduler.tile(moving[-1], height * _TILES_OF_A_CHUNK)
    tile, row = sch.split(rows, [None, height])
    tasks = [*moving[:-1], *chunks, panel]
    sch.reorder(*(loop for loop in lines if loop not in moving), *tasks, tile, group, row, column)
    is_long = cycles * math.prod(map(scheduler.size, (*tasks[:-1], tile))) >= PARALLEL_CYCLES
    return (scheduler.share(tasks) if is_long else tasks)[-1], tile, group


def schedule_block_product(scheduler: CPUScheduler, stages: list[SBlockRV]) -> None:
    """Takes all the stages: those that unpack the weights, the two sums, and the epilogue."""
    sch = scheduler.sch
    scheduler.require(bool(stages))
    kernel = scheduler.needed(enclosing(scheduler.op(stages[0]), FuncOp))
    found = scheduler.needed(block_product_in(kernel))
    handles = {scheduler.op(block): block for block in stages}
    sums, scaled = (scheduler.needed(handles.get(op)) for op in found)
    dot = _dot_of(scheduler, found[0])
    panels, groups, _, dots_of_a_group = (
        scheduler.needed(axis.extent.constant) for axis in found[0].axes[-5:-1]
    )
    weights = factors_of(found[0])[1].buffer
    codes = [block for op, block in handles.items() if weights in stir.block_buffers(op, "writes")]
    factors = [block for block in scheduler.among(sch.get_producers(scaled), stages) if block != sums]
    epilogue = [block for block in stages if block not in (sums, scaled, *codes, *factors)]
    scheduler.require(bool(epilogue))
    *inner, store = epilogue
    for block in inner:
        sch.compute_inline(block)

    task, tile, group = _tile(scheduler, scaled, panels * groups * dots_of_a_group * _FROM_MEMORY)
    has_rows = tile != task
    sch.reverse_compute_at(store, tile)
    sch.compute_at(sums, group)
    for block in (*codes, *factors):
        sch.compute_at(block, task if has_rows else group)
    clear = sch.decompose_reduction(scaled, group)

    for block in codes:
        _unpack(scheduler, block, dot, dots_of_a_group)
    for block in factors:
        _in_vectors(scheduler, block, dot, False)
    _multiply(scheduler, sums, dot, has_rows)
    for block in (clear, scaled, store):
        _in_vectors(scheduler, block, dot, has_rows)
    if scheduler.decide("prefetch", has_rows):
        scheduler.prefetch_next(task)
