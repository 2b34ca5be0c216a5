"""The steps by which a contraction of narrow numbers gets the CPU's dot products, or else wide operands."""

from __future__ import annotations

from collections.abc import Sequence
from functools import partial

from xtir.dialects import stir, tirx
from xtir.dialects.core import buffers
from xtir.dialects.index import Expr
from xtir.dialects.sched.handles import LoopRV, SBlockRV
from xtir.dialects.support.dots import Dot
from xtir.dialects.support.dtypes import FLOAT32, DType
from xtir.passes.analysis.accesses import is_temporary
from xtir.passes.analysis.products import factors_of
from xtir.schedule.dlight.cpu.blocks import schedule_block
from xtir.schedule.dlight.cpu.scheduler import CPUScheduler
from xtir.schedule.dlight.cpu.tiles import ContractionShape, ContractionTiling
from xtir.schedule.dlight.stages import untangled
from xtir.schedule.intrinsics.dots import intrinsic_name

_MOST_UNROLLED_STEPS = 2


def _factors(block: stir.BlockOp) -> list[tirx.LoadOp]:
    """A and then B, of a block whose last axis is that of the columns."""
    column = block.axes[-1].var
    return sorted(factors_of(block), key=lambda load: any(column in index.vars for index in load.exprs))


def _widen(scheduler: CPUScheduler, block: SBlockRV, load: tirx.LoadOp, dtype: DType) -> None:
    sch = scheduler.sch
    number = stir.block_buffers(scheduler.op(block), "reads").index(load.buffer)
    if is_temporary(load.buffer):
        sch.widen_buffer(block, number, dtype.name)
        return
    copy = sch.cache_read(block, number, "global")
    sch.widen_buffer(block, number, dtype.name)
    schedule_block(scheduler, copy, parallel=True)


def widen_factors(
    scheduler: CPUScheduler, block: SBlockRV, shape: ContractionShape, tiling: ContractionTiling
) -> None:
    """Convert A once to the type that is multiplied, and B as it is packed, and not in every tile."""
    dot = shape.dot
    factors = _factors(scheduler.op(block))
    if not factors or (dot is None and not buffers.dtype_of(factors[0].buffer).is_float):
        return
    lhs, _ = factors
    wanted = FLOAT32 if dot is None else dot.lhs
    if buffers.dtype_of(lhs.buffer).bits < wanted.bits and (dot or shape.columns > tiling.columns):
        scheduler.tries(_widen, scheduler, block, lhs, wanted)
    _, rhs = _factors(scheduler.op(block))
    wanted = FLOAT32 if dot is None else dot.rhs
    is_reused = shape.lines * shape.rows > tiling.rows
    if buffers.dtype_of(rhs.buffer).bits < wanted.bits and is_temporary(rhs.buffer) and is_reused:
        scheduler.tries(_widen, scheduler, block, rhs, wanted)


def _in_dots(depth: int, width: int, *indices: Expr) -> list[Expr]:
    *others, step, column = indices
    return [column // width, *others, step // depth, column % width, step % depth]


def _in_squares(side: int, *indices: Expr) -> list[Expr]:
    *others, row, column = indices
    return [*others, row // side, column // side, row % side, column % side]


def lay_out_for_dots(
    scheduler: CPUScheduler, block: SBlockRV, packs: Sequence[SBlockRV], dot: Dot, width: int
) -> None:
    """Put the steps of each dot product side by side in the panels, and the sums of each vector."""
    sch = scheduler.sch
    for pack in packs:
        sch.transform_layout(pack, ("write", 0), partial(_in_dots, dot.depth, width))
    if dot.rows > 1:
        sch.transform_layout(block, ("write", 0), partial(_in_squares, dot.rows))


def schedule_dot_pack(scheduler: CPUScheduler, pack: SBlockRV, under: LoopRV, dot: Dot) -> None:
    """Vectors along the columns, which `interleave-stores` merges, unless the source's steps are in a row."""
    nest = untangled(scheduler, pack, under)
    (write,) = nest.writes
    step = scheduler.needed(next((dim for dim in nest.dims if dim.strides[write] == 1), None))
    column = scheduler.needed(next((dim for dim in nest.dims if dim.strides[write] == dot.depth), None))
    is_in_dots = all(column.strides[read] == step.strides[read] * step.size for read in nest.inputs)
    scheduler.require(not is_in_dots)
    outer = nest.loops_of(dim for dim in nest.dims if dim not in (step, column))
    if all(column.strides[read] in (0, 1) for read in nest.inputs):
        scheduler.reorder(*outer, nest[step], nest[column])
        scheduler.unroll(nest[step])
        scheduler.vectorize(nest[column], dot.lanes)
    else:
        scheduler.reorder(*outer, nest[column], nest[step])
        scheduler.unroll(nest[column])
        scheduler.vectorize(nest[step], dot.depth)


def tile_rows(
    scheduler: CPUScheduler, rows: LoopRV, height: int, dot: Dot | None
) -> tuple[list[LoopRV], LoopRV]:
    """As `Scheduler.tile`. The guard of the last tile does not part the rows that one instruction takes."""
    if dot is None or dot.rows == 1:
        return scheduler.tile(rows, height)
    groups, row = scheduler.sch.split(rows, [None, dot.rows])
    tiles, group = scheduler.tile(groups, max(height // dot.rows, 1))
    return tiles, scheduler.fuse([group, row])


def multiply_by_dots(
    scheduler: CPUScheduler, block: SBlockRV, dot: Dot, steps: LoopRV, rows: LoopRV, columns: LoopRV
) -> None:
    """The three loops are the innermost of the block."""
    sch = scheduler.sch
    _, rhs = _factors(scheduler.op(block))
    name = intrinsic_name(dot, buffers.dtype_of(rhs.buffer))
    steps, step = sch.split(steps, [None, dot.steps])
    vectors, column = sch.split(columns, [None, dot.columns])
    inner = [column, step]
    if dot.chain > 1:
        inner[1:] = sch.split(step, [dot.chain, dot.depth])
    if dot.rows > 1:
        rows, row = sch.split(rows, [None, dot.rows])
        inner.insert(0, row)
    sch.reorder(rows, vectors, *inner)
    sch.tensorize(inner[0], name)
    scheduler.unroll(vectors)
    # With 16-bit sums it is B that stays in registers, and the rows take turns with it.
    if dot.chain <= 1:
        scheduler.unroll(rows)
    if scheduler.size(steps) <= _MOST_UNROLLED_STEPS and dot.chain <= 1:
        scheduler.unroll(steps)
