"""Schedules a product whose integer sums are scaled group by group, as those of quantized weights are.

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


def _dot_of(scheduler: CPUScheduler, sums: stir.BlockOp) -> tuple[Dot, str]:
    lhs, rhs = (buffers.dtype_of(load.buffer) for load in factors_of(sums))

    def fits(dot: Dot) -> bool:
        is_exact = not dot.chain or dot.steps <= short_steps_of(sums)
        return dot.lhs is lhs and holds(dot.rhs, rhs) and sums.axes[-1].extent == dot.depth and is_exact

    dot = scheduler.needed(next(filter(fits, dots.for_codes(dots.dots_of(scheduler.target))), None))
    return dot, intrinsic_name(dot, rhs)


def _in_vectors(scheduler: CPUScheduler, block: SBlockRV, dot: Dot, has_rows: bool) -> None:
    """For a block whose last loop is over the columns of a panel."""
    *outer, column = scheduler.sch.get_loops(block)
    vector, lane = scheduler.sch.split(column, [None, dot.lanes])
    scheduler.unroll(*(outer[-1:] if has_rows else ()), vector)
    scheduler.vectorize(lane, dot.lanes)


def _unpack(scheduler: CPUScheduler, block: SBlockRV, dot: Dot, dots_of_a_group: int) -> None:
    sch = scheduler.sch
    loops = sch.get_loops(block)
    scheduler.require(len(loops) > 3)
    *_, number, column, step = loops
    vector, lane = sch.split(column, [None, dot.lanes])
    scheduler.unroll(scheduler.tile(number, dots_of_a_group)[1], vector)
    scheduler.vectorize(sch.fuse(lane, step), dot.lanes * dot.depth)


def _multiply(scheduler: CPUScheduler, sums: SBlockRV, dot: Dot, intrinsic: str, has_rows: bool) -> None:
    sch = scheduler.sch
    *outer, column, number, step = sch.get_loops(sums)
    rows = outer[-1:] if has_rows else []
    sch.reorder(number, *rows, column, step)
    _in_vectors(scheduler, sch.decompose_reduction(sums, number), dot, has_rows)
    vector, lane = sch.split(column, [None, dot.lanes])
    inner = [lane, step]
    if dot.chain > 1:
        number, link = sch.split(number, [None, dot.chain])
        inner.insert(1, link)
    sch.reorder(number, *rows, vector, *inner)
    sch.tensorize(lane, intrinsic)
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
    dot, intrinsic = _dot_of(scheduler, found[0])
    panels, groups, _, dots_of_a_group = (
        scheduler.needed(axis.extent.constant) for axis in found[0].axes[-5:-1]
    )
    codes = scheduler.among(sch.get_producers(sums), stages)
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
    _multiply(scheduler, sums, dot, intrinsic, has_rows)
    for block in (clear, scaled, store):
        _in_vectors(scheduler, block, dot, has_rows)
    if scheduler.decide("prefetch", has_rows):
        scheduler.prefetch_next(task)
