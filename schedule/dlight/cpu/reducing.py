"""Loops for a block that reduces or scans: along the rows of its input, or down its columns."""

from __future__ import annotations

from xtir.dialects import buffers
from xtir.dialects.sched.handles import LoopRV, SBlockRV
from xtir.schedule.dlight.cpu.pointwise import fuse_runs, vector_cost
from xtir.schedule.dlight.cpu.scheduler import PARALLEL_CYCLES, CPUScheduler, even_tile
from xtir.schedule.dlight.scheduler import Nest
from xtir.schedule.dlight.stages import in_memory_order, leading_access, slides
from xtir.schedule.dlight.strides import Dim, Walk, cost_of, size_of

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
    steps = size_of(dim for dim in walk.dims if dim.carries)

    def cost(dim: Dim) -> float:
        accesses = vector_cost(dim, dim.size, lanes)
        return accesses + dim.carries * _SHUFFLE_CYCLES / max(steps, 1)

    regroupable = walk.facts.updates is not None and len(walk.writes) == len(walk.facts.outputs)
    options = [d for d in walk.dims if not d.carries or (regroupable and not d.strides[walk.writes[0]])]
    best = min(options[::-1], key=cost, default=None)
    return best if best is not None and cost(best) < len(walk.accesses) else None


def reusing_dims(walk: Walk) -> list[Dim]:
    """The loops over results that all read the same part of the largest input."""
    largest = max(walk.inputs, key=walk.footprint, default=None)
    return [dim for dim in walk.dims if largest is not None and not dim.carries and not dim.strides[largest]]


def streamed_width(scheduler: CPUScheduler, walk: Walk, vector: Dim) -> int | None:
    """How many columns one thread should take, if they are too long for the cache to hold a strip of them."""
    leader = leading_access(walk)
    steps = size_of(dim for dim in walk.dims if dim.carries and dim.strides[leader])
    width, lanes = buffers.dtype_of(leader.buffer).bytes, scheduler.lanes(walk)
    if (
        vector.carries
        or steps < 4 * _STREAMS
        or steps * vector.size * width <= scheduler.target.cache_bytes(1)
    ):
        return None
    others = size_of(dim for dim in walk.dims if not dim.carries and dim is not vector)
    share = -(-vector.size // -(-scheduler.cores // max(others, 1)))
    return even_tile(vector.size, min(share + lanes - 1, _MOST_STREAMED_BYTES // width), lanes)


def share_steps(scheduler: CPUScheduler, nest: Nest) -> SBlockRV | None:
    """Give each core a part of a long reduction with few results. Returns the block of the partial ones."""
    steps, vector = [dim for dim in nest.dims if dim.carries], vector_dim(nest, nest.lanes)
    results = size_of(dim for dim in nest.dims if not dim.carries)
    tasks = results // (4 * nest.lanes if vector is not None and not vector.carries else 1)
    static = all(dim.static for dim in nest.dims if not dim.carries)
    if tasks >= scheduler.cores or not static or nest.cycles < PARALLEL_CYCLES or nest.facts.updates is None:
        return None
    loop = nest[max(steps, key=lambda dim: min(dim.size, 4 * scheduler.cores))]
    length = -(-scheduler.size(loop) // scheduler.cores)
    aligned = -(-length // (4 * nest.lanes)) * 4 * nest.lanes if length > 16 * nest.lanes else length
    factors = [scheduler.cores, None] if scheduler.sch.get(loop).extent.terms else [None, aligned]
    return scheduler.sch.rfactor(scheduler.sch.split(loop, factors)[0], 0)


def schedule_reduction(scheduler: CPUScheduler, nest: Nest, parallel: bool) -> None:
    free, steps = ([dim for dim in nest.dims if dim.carries == kind] for kind in (False, True))
    if nest.facts.updates is not None:
        steps = in_memory_order(nest, steps)
    nest = fuse_runs(scheduler, nest, [*in_memory_order(nest, free), *steps])
    vector = vector_dim(nest, nest.lanes)
    if vector is None:
        outer = [nest[dim] for dim in nest.dims if not dim.carries]
        scheduler.spread(outer, nest.cycles * nest.lanes * parallel)
    elif vector.carries:
        _rows(scheduler, nest, vector, nest.cycles * parallel)
    elif (width := streamed_width(scheduler, nest, vector)) is not None:
        _streamed_columns(scheduler, nest, vector, width, nest.cycles * parallel)
    else:
        _columns(scheduler, nest, vector, nest.cycles * parallel)


def _split_init(scheduler: CPUScheduler, block: SBlockRV, loop: LoopRV, lanes: int) -> None:
    """Move the init before `loop`, and make vectors of it."""
    if scheduler.op(block).init is not None:
        nest = scheduler.nest(scheduler.sch.decompose_reduction(block, loop))
        if nest.dims:
            scheduler.unroll(*(nest[dim] for dim in nest.dims[:-1] if dim.size <= _MOST_UNROLLED_STEPS))
            scheduler.vectorize(nest[nest.dims[-1]], lanes)


def _rows(scheduler: CPUScheduler, nest: Nest, vector: Dim, cycles: float) -> None:
    """Each lane accumulates its own partial result, and the lanes are combined at the end of the row."""
    sch, lanes = scheduler.sch, nest.lanes
    reusing = reusing_dims(nest)
    reusing = reusing if size_of(reusing) <= _MOST_UNROLLED_STEPS and all(d.static for d in reusing) else []
    free = [dim for dim in nest.dims if not dim.carries and dim not in reusing]
    outer = [nest[dim] for dim in free]
    steps = [nest[dim] for dim in nest.dims if dim.carries and dim is not vector]
    if vector.static and vector.size <= 4 * lanes and not steps and not reusing and len(nest.writes) == 1:
        scheduler.spread(outer, cycles)
        _split_init(scheduler, nest.handle, nest[vector], lanes)
        scheduler.reduce_across_lanes(nest[vector])
        return
    # Rows that share an input, as those of a matrix share the vector, take turns with each load of it.
    shares = free and any(not free[-1].strides[read] and vector.strides[read] for read in nest.inputs)
    rows = [nest[dim] for dim in reusing]
    if shares:
        fitting = (scheduler.target.vector_registers - 2) // (size_of(reusing) + 1)
        height = min(_ACCUMULATORS, 1 << max(fitting, 1).bit_length() - 1)
        tiles, row = scheduler.tile(
            outer.pop(), scheduler.factor("rows", height, (n for n in (1, 2, 4, 8, 16) if n <= fitting))
        )
        outer, rows = outer + tiles, [*rows, row]
    width = lanes * (1 if rows or cost_of(nest.block) > 20 else _ACCUMULATORS // len(nest.writes) or 1)
    while width > lanes and (vector.size < 4 * width or (not vector.static and width > 2 * lanes)):
        width //= 2
    tiles, lane = scheduler.tile(
        nest[vector], scheduler.factor("width", width, scheduler.widths(lanes, vector.size))
    )
    scheduler.reorder(*outer, *steps, *tiles, *rows, lane)
    home = [nest.under, *scheduler.spread(outer, cycles)][-1]
    partial = sch.rfactor(lane, -1)
    if outer:
        assert home is not None
        sch.reverse_compute_at(nest.handle, home)
    total = scheduler.nest(nest.handle, home)
    scheduler.reorder(*(total[dim] for dim in sorted(total.dims, key=lambda dim: dim.carries)))
    scheduler.reduce_across_lanes(total[next(dim for dim in total.dims if dim.carries)])
    scheduler.unroll(*rows, *(total[dim] for dim in total.dims if not dim.carries))
    _split_init(scheduler, partial, [*steps, *tiles, *rows, lane][0], lanes)
    scheduler.vectorize(lane, lanes)


def _sliding_dim(nest: Nest, vector: Dim) -> Dim | None:
    """The innermost loop over results along which a window slides, so that neighbours share their loads."""
    free = (dim for dim in reversed(nest.dims) if not slides(nest, vector))
    return next((dim for dim in free if dim.static and slides(nest, dim)), None)


def _columns(scheduler: CPUScheduler, nest: Nest, vector: Dim, cycles: float) -> None:
    """A few vectors of results stay in registers through all their steps."""
    sch, steps = scheduler.sch, [dim for dim in nest.dims if dim.carries]
    few = size_of(steps) <= _MOST_UNROLLED_STEPS and all(dim.static for dim in steps)
    along = _sliding_dim(nest, vector)
    usual = 1 if along is None else even_tile(along.size, _NEIGHBOURS * (1 if few and along.size > 8 else 2))
    height = scheduler.choose("neighbours", usual, (1, 2, 4, 7, 8) if along else ())
    width = nest.lanes * (1 if few or height >= _ACCUMULATORS else _ACCUMULATORS)
    tiles, lane = scheduler.tile(
        nest[vector], scheduler.factor("width", width, scheduler.widths(nest.lanes, vector.size))
    )
    parts, rows = {vector: tiles}, list[LoopRV]()
    if along is not None and height > 1:
        parts[along], *rows = scheduler.tile(nest[along], height)
    outer = [loop for dim in nest.dims if not dim.carries for loop in parts.get(dim, [nest[dim]])]
    scheduler.reorder(*outer, *(nest[dim] for dim in steps), *rows, lane)
    outer = scheduler.spread(outer, cycles)

    def keep_in_registers() -> None:
        for number in range(len(nest.facts.outputs)):
            copy = sch.cache_write(nest.handle, number, "local")
            sch.reverse_compute_at(copy, outer[-1])
            *others, last = sch.get_loops(copy)
            scheduler.unroll(*others[-1:] * len(rows))
            scheduler.vectorize(last, nest.lanes)

    if outer and nest.block.init is not None:
        scheduler.tries(keep_in_registers)
    _split_init(scheduler, nest.handle, nest[steps[0]], nest.lanes)
    scheduler.unroll(
        *(nest[dim] for dim in (steps if few else steps[-1:]) if dim.size <= _MOST_UNROLLED_STEPS)
    )
    scheduler.unroll(*rows)
    scheduler.vectorize(lane, nest.lanes)


def _streamed_columns(scheduler: CPUScheduler, nest: Nest, vector: Dim, width: int, cycles: float) -> None:
    """The input is read along its rows, a few at a time, and the results stay in the first cache."""
    *slow, last = (nest[dim] for dim in nest.dims if dim.carries)
    tiles, strip = scheduler.tile(nest[vector], width)
    vectors, lane = scheduler.tile(strip, nest.lanes)
    groups, row = scheduler.tile(last, scheduler.factor("streams", _STREAMS, (2, 4, 16)))
    outer = [loop for d in nest.dims if not d.carries for loop in (tiles if d is vector else [nest[d]])]
    inner = [*slow, *groups, *vectors, row, lane]
    scheduler.reorder(*outer, *inner)
    scheduler.spread(outer, cycles)
    _split_init(scheduler, nest.handle, inner[0], nest.lanes)
    scheduler.unroll(row)
    scheduler.vectorize(lane, nest.lanes)
