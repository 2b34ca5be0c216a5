"""Loops for a block that reduces or scans: along the rows of its input, or down its columns."""

from __future__ import annotations

from collections.abc import Sequence

from xtir.dialects.core import buffers
from xtir.dialects.index.integers import ceil_div, power_of_two, round_up
from xtir.dialects.sched.handles import LoopRV, SBlockRV
from xtir.passes.analysis.accesses import variables_in
from xtir.schedule.dlight.cpu.pointwise import fuse_runs, vector_cost
from xtir.schedule.dlight.cpu.scheduler import PARALLEL_CYCLES, CPUScheduler, even_tile
from xtir.schedule.dlight.scheduler import Nest
from xtir.schedule.dlight.stages import in_memory_order, leading_access, slides
from xtir.schedule.dlight.strides import Dim, Walk, are_static, cost_of, size_of

_ACCUMULATORS = 4
"""Independent vectors of partial results, to hide the latency of the combiner."""
_SHUFFLE_CYCLES = 8
"""What it takes to combine the lanes of one vector."""
_MOST_UNROLLED_STEPS = 9
_NEIGHBOURS = 4
_STREAMS = 8
"""How many rows a reduction down long columns reads side by side."""
_MOST_STREAMED_BYTES = 8192


def vector_dim(walk: Walk, lanes: int) -> Dim | None:
    """The loop to make vectors of: one that reduces gives rows, another gives columns."""

    def cost(dim: Dim) -> float:
        cycles = vector_cost(dim, lanes)
        if dim.carries:
            cycles += _SHUFFLE_CYCLES / max(size_of(walk.steps), 1)
        elif slides(walk, dim) and all(stride in (0, 1) for stride in dim.strides.values()):
            cycles /= 2  # the sums stay in registers, where a window has too few steps to fill a vector
        return cycles

    regroupable = walk.facts.updates is not None and len(walk.writes) == len(walk.facts.outputs)
    options = [
        dim for dim in walk.dims if not dim.carries or (regroupable and not dim.strides[walk.writes[0]])
    ]
    best = min(reversed(options), key=cost, default=None)
    if best is None or cost(best) >= len(walk.accesses):
        return None
    return best


def reusing_dims(walk: Walk) -> list[Dim]:
    """The loops over results that all read the same part of the largest input."""
    if not walk.inputs:
        return []
    largest = max(walk.inputs, key=walk.footprint)
    return [dim for dim in walk.free if not dim.strides[largest]]


def streamed_width(scheduler: CPUScheduler, walk: Walk, vector: Dim) -> int | None:
    """How many columns one thread should take, if they are too long for the cache to hold a strip of them."""
    leader = leading_access(walk)
    steps = size_of(dim for dim in walk.steps if dim.strides[leader])
    width = buffers.dtype_of(leader.buffer).bytes
    if (
        vector.carries
        or steps < 4 * _STREAMS
        or steps * vector.size * width <= scheduler.target.cache_bytes(1)
    ):
        return None
    lanes = scheduler.lanes(walk)
    others = size_of(dim for dim in walk.free if dim is not vector)
    share = ceil_div(vector.size, ceil_div(scheduler.cores, max(others, 1)))
    return even_tile(vector.size, min(share + lanes - 1, _MOST_STREAMED_BYTES // width), lanes)


def share_steps(scheduler: CPUScheduler, nest: Nest) -> SBlockRV:
    """Give each core a part of a long reduction with few results. Returns the block of the partial ones."""
    vector = vector_dim(nest, nest.lanes)
    tasks = size_of(nest.free)
    if vector is not None and not vector.carries:
        tasks //= 4 * nest.lanes
    scheduler.require(tasks < scheduler.cores and are_static(nest.free))
    scheduler.require(nest.cycles >= PARALLEL_CYCLES and nest.facts.updates is not None)
    steps = max(nest.steps, key=lambda dim: min(dim.size, 4 * scheduler.cores))
    length = ceil_div(steps.size, scheduler.cores)
    if length > 16 * nest.lanes:
        length = round_up(length, 4 * nest.lanes)
    factors = [None, length] if steps.static else [scheduler.cores, None]
    parts, _ = scheduler.sch.split(nest[steps], factors)
    return scheduler.sch.rfactor(parts, 0)


def schedule_reduction(scheduler: CPUScheduler, nest: Nest, parallel: bool) -> None:
    steps = nest.steps
    if nest.facts.updates is not None:
        steps = in_memory_order(nest, steps)
    nest = fuse_runs(scheduler, nest, [*in_memory_order(nest, nest.free), *steps])
    shared_cycles = nest.cycles if parallel else 0
    vector = vector_dim(nest, nest.lanes)
    if vector is None:
        scheduler.remarks.append(
            f'block "{nest.block.label}" stays scalar, as no loop that may be reordered follows its memory'
        )
        scheduler.spread(nest.loops_of(nest.free), shared_cycles * nest.lanes)
    elif vector.carries:
        _rows(scheduler, nest, vector, shared_cycles)
    elif (width := streamed_width(scheduler, nest, vector)) is not None:
        _streamed_columns(scheduler, nest, vector, width, shared_cycles)
    else:
        _columns(scheduler, nest, vector, shared_cycles)


def _split_init(scheduler: CPUScheduler, block: SBlockRV, loop: LoopRV, lanes: int) -> None:
    """Move the init before `loop`, and make vectors of it."""
    if scheduler.op(block).init is None:
        return
    nest = scheduler.nest(scheduler.sch.decompose_reduction(block, loop))
    if nest.dims:
        *outer, vector = nest.dims
        scheduler.unroll(*nest.loops_of(dim for dim in outer if dim.size <= _MOST_UNROLLED_STEPS))
        scheduler.vectorize(nest[vector], lanes)


def _are_few(dims: Sequence[Dim]) -> bool:
    return size_of(dims) <= _MOST_UNROLLED_STEPS and are_static(dims)


def _rows_together(scheduler: CPUScheduler, reusing: list[Dim]) -> int:
    fitting = (scheduler.target.vector_registers - 2) // (size_of(reusing) + 1)
    usual = min(_ACCUMULATORS, power_of_two(fitting))
    return scheduler.factor("rows", usual, (n for n in (1, 2, 4, 8, 16) if n <= fitting))


def _partial_results(scheduler: CPUScheduler, nest: Nest, vector: Dim, has_rows: bool) -> int:
    """How many lanes accumulate one row."""
    lanes = nest.lanes
    width = lanes
    if not has_rows and cost_of(nest.block) <= 20:
        width *= max(_ACCUMULATORS // len(nest.writes), 1)
    while width > lanes and (vector.size < 4 * width or (not vector.static and width > 2 * lanes)):
        width //= 2
    return scheduler.factor("width", width, scheduler.widths(lanes, vector.size))


def _rows(scheduler: CPUScheduler, nest: Nest, vector: Dim, cycles: float) -> None:
    """Each lane accumulates its own partial result, and the lanes are combined at the end of the row."""
    lanes = nest.lanes
    reusing = reusing_dims(nest)
    if not _are_few(reusing):
        reusing = []
    free = [dim for dim in nest.free if dim not in reusing]
    outer = nest.loops_of(free)
    steps = nest.loops_of(dim for dim in nest.steps if dim is not vector)
    if vector.static and vector.size <= 4 * lanes and not steps and not reusing and len(nest.writes) == 1:
        scheduler.spread(outer, cycles)
        _split_init(scheduler, nest.handle, nest[vector], lanes)
        scheduler.reduce_across_lanes(nest[vector])
        return
    rows = nest.loops_of(reusing)
    # Rows that share an input, as those of a matrix share the vector, take turns with each load of it.
    if free and any(not free[-1].strides[read] and vector.strides[read] for read in nest.inputs):
        row_tiles, row = scheduler.tile(outer.pop(), _rows_together(scheduler, reusing))
        outer += row_tiles
        rows.append(row)
    tiles, lane = scheduler.tile(nest[vector], _partial_results(scheduler, nest, vector, bool(rows)))
    inner = [*steps, *tiles, *rows, lane]
    scheduler.reorder(*outer, *inner)
    outer = scheduler.spread(outer, cycles)
    partial = scheduler.sch.rfactor(lane, -1)
    home = nest.under
    if outer:
        home = outer[-1]
        scheduler.sch.reverse_compute_at(nest.handle, home)
    total = scheduler.nest(nest.handle, home)
    scheduler.reorder(*total.loops_of([*total.free, *total.steps]))
    scheduler.reduce_across_lanes(total[total.steps[0]])
    scheduler.unroll(*rows, *total.loops_of(total.free))
    _split_init(scheduler, partial, inner[0], lanes)
    scheduler.vectorize(lane, lanes)


def _sliding_dim(nest: Nest, vector: Dim) -> Dim | None:
    """The innermost loop over results along which a window slides, so that neighbours share their loads."""
    if slides(nest, vector):
        return None
    return next((dim for dim in reversed(nest.dims) if slides(nest, dim)), None)


def _is_ragged(nest: Nest, dim: Dim) -> bool:
    """Whether its real length is only known in a call."""
    cuts = [condition for condition in nest.block.predicate if dim.loop.var in condition.vars]
    return not dim.static or not variables_in(cuts) <= {loop.var for loop in nest.context.loops}


def _neighbours(scheduler: CPUScheduler, nest: Nest, along: Dim | None, few_steps: bool) -> int:
    """How many results side by side share the loads of their windows."""
    if along is None:
        return scheduler.choose("neighbours", 1, ())
    usual = _NEIGHBOURS
    if not _is_ragged(nest, along):
        usual = even_tile(along.size, _NEIGHBOURS if few_steps and along.size > 8 else 2 * _NEIGHBOURS)
    return scheduler.choose("neighbours", usual, (1, 2, 4, 7, 8))


def _keep_in_registers(scheduler: CPUScheduler, nest: Nest, home: LoopRV, has_rows: bool) -> None:
    sch = scheduler.sch
    for number in range(len(nest.facts.outputs)):
        copy = sch.cache_write(nest.handle, number, "local")
        sch.reverse_compute_at(copy, home)
        *others, last = sch.get_loops(copy)
        if has_rows:
            scheduler.unroll(*others[-1:])
        scheduler.vectorize(last, nest.lanes)


def _columns(scheduler: CPUScheduler, nest: Nest, vector: Dim, cycles: float) -> None:
    """A few vectors of results stay in registers through all their steps."""
    few_steps = _are_few(nest.steps)
    along = _sliding_dim(nest, vector)
    height = _neighbours(scheduler, nest, along, few_steps)
    width = nest.lanes
    if not few_steps and height < _ACCUMULATORS:
        width *= _ACCUMULATORS
    elif not few_steps and height == _NEIGHBOURS:
        width *= 2
    width = scheduler.factor("width", width, scheduler.widths(nest.lanes, vector.size))
    tiles: dict[Dim, list[LoopRV]] = {}
    tiles[vector], lane = scheduler.tile(nest[vector], width)
    rows: list[LoopRV] = []
    if along is not None and height > 1:
        tiles[along], row = scheduler.tile(nest[along], height)
        rows.append(row)
    outer = nest.with_tiles(nest.free, tiles)
    scheduler.reorder(*outer, *nest.loops_of(nest.steps), *rows, lane)
    outer = scheduler.spread(outer, cycles)
    if outer and nest.block.init is not None:
        scheduler.tries(_keep_in_registers, scheduler, nest, outer[-1], bool(rows))
    _split_init(scheduler, nest.handle, nest[nest.steps[0]], nest.lanes)
    unrolled = nest.steps if few_steps else nest.steps[-1:]
    scheduler.unroll(*nest.loops_of(dim for dim in unrolled if dim.size <= _MOST_UNROLLED_STEPS))
    scheduler.unroll(*rows)
    scheduler.vectorize(lane, nest.lanes)


def _streamed_columns(scheduler: CPUScheduler, nest: Nest, vector: Dim, width: int, cycles: float) -> None:
    """The input is read along its rows, a few at a time, and the results stay in the first cache."""
    *slow, last = nest.loops_of(nest.steps)
    tiles, strip = scheduler.tile(nest[vector], width)
    vectors, lane = scheduler.tile(strip, nest.lanes)
    groups, row = scheduler.tile(last, scheduler.factor("streams", _STREAMS, (2, 4, 16)))
    outer = nest.with_tiles(nest.free, {vector: tiles})
    inner = [*slow, *groups, *vectors, row, lane]
    scheduler.reorder(*outer, *inner)
    scheduler.spread(outer, cycles)
    _split_init(scheduler, nest.handle, inner[0], nest.lanes)
    scheduler.unroll(row)
    scheduler.vectorize(lane, nest.lanes)
