"""Kernels for a block whose instances are independent, and for any block as far as they are."""

from __future__ import annotations

import math
from collections.abc import Sequence

from xtir.dialects.core import buffers
from xtir.dialects.index.integers import alignment_of, power_of_two
from xtir.dialects.sched.handles import LoopRV, SBlockRV
from xtir.dialects.tirx.intrinsics import BLOCK_AXES, WARP_SIZE
from xtir.schedule.dlight.gpu.scheduler import VECTOR_BYTES, GPUScheduler, fusable, powers_of_two
from xtir.schedule.dlight.scheduler import Nest
from xtir.schedule.dlight.stages import in_memory_order, transposed_pair
from xtir.schedule.dlight.strides import Dim, are_static, runs, size_of

_LARGE = 256
"""From so many rows and columns on, a transpose takes larger tiles."""


def vector_lanes(nest: Nest, dims: list[Dim]) -> int:
    """How many of the fused iterations of `dims` one thread can take as a vector."""
    if not dims or any(dims[-1].strides[write] != 1 for write in nest.writes):
        return 1
    moving = [access for access in nest.accesses if dims[-1].strides[access] == 1]
    lanes = VECTOR_BYTES // max(buffers.dtype_of(access.buffer).bytes for access in moving)
    last = runs(dims)[-1]
    if len(last) == len(dims) or not last[0].static:
        return min(lanes, power_of_two(size_of(last)))
    return min(lanes, alignment_of(size_of(last)) or 1)


def over_grid(
    scheduler: GPUScheduler, loops: list[LoopRV], count: int, lanes: int, rows: Sequence[LoopRV] = ()
) -> LoopRV:
    """One thread for each `lanes` of about `count` iterations, in each of the `rows` around them.

    Returns the loop over the lanes.
    """
    threads = min(scheduler.usual_threads, max(power_of_two(2 * count / lanes - 1), WARP_SIZE))
    threads = scheduler.factor("threads", threads, powers_of_two(WARP_SIZE, scheduler.most_threads))
    blocks, vector = scheduler.share_out(loops, {"threadIdx.x": threads}, lanes)
    scheduler.sch.bind(scheduler.fuse([*rows, blocks]), BLOCK_AXES[0])
    if lanes > 1:
        scheduler.vectorize(vector)
    return vector


def schedule_pointwise(scheduler: GPUScheduler, block: SBlockRV) -> None:
    nest = scheduler.nest(block)
    scheduler.require(bool(nest.dims and nest.writes) and not nest.steps)
    dims = sorted(nest.dims, key=lambda dim: -abs(dim.strides[nest.writes[0]]))
    loops = nest.loops_of(dims)
    scheduler.reorder(*loops)
    lanes = vector_lanes(nest, dims)
    lanes = scheduler.choose("lanes", lanes, powers_of_two(1, lanes))
    row = fusable(dims)  # so that only the number of a block is divided by a symbol
    vector = over_grid(scheduler, nest.loops_of(row), size_of(row), lanes, loops[: -len(row)])
    if lanes > 1 and len(dims) > 1 and not dims[-1].static:
        scheduler.only_if_aligned(vector)


def _tile_side(scheduler: GPUScheduler, shortest: int, element_bytes: int) -> int:
    room = scheduler.target.max_shared_memory_per_block
    sides = [n for n in (WARP_SIZE, 2 * WARP_SIZE) if n * (n + 4) * element_bytes <= room]
    scheduler.require(bool(sides))
    usual = max(sides) if shortest >= _LARGE and element_bytes <= 4 else min(sides)
    return scheduler.choose("side", usual, sides)


def schedule_transpose(scheduler: GPUScheduler, block: SBlockRV) -> None:
    """A tile goes through padded shared memory, so that both the reads and the writes run along rows."""
    sch = scheduler.sch
    nest = scheduler.nest(block)
    scheduler.require(bool(nest.writes) and not nest.steps)
    across, along = scheduler.needed(transposed_pair(nest))
    shortest = min(across.size, along.size)
    scheduler.require(shortest >= WARP_SIZE // 2)
    read = next(read for read in nest.inputs if across.strides[read] == 1 and along.strides[read] > 1)
    size = buffers.dtype_of(read.buffer).bytes
    side = _tile_side(scheduler, shortest, size)

    tiles_across, in_across = sch.split(nest[across], [None, side])
    tiles_along, in_along = sch.split(nest[along], [None, side])
    outer = nest.with_tiles(in_memory_order(nest, nest.dims), {across: [tiles_across], along: [tiles_along]})
    scheduler.reorder(*outer, in_across, in_along)
    home = scheduler.bind_grid(outer)
    cache = sch.cache_read(block, scheduler.read_index(read), "shared", [block])
    sch.compute_at(cache, home)
    sch.storage_align(cache, 0, -2, WARP_SIZE, max(4 // size, 1))
    copy = scheduler.nest(cache, home)
    scheduler.require(are_static(copy.dims) and 1 < size_of(copy.dims) <= 2 * side * side)
    warps = max(scheduler.usual_threads // WARP_SIZE, 1)
    threads = {
        "threadIdx.y": scheduler.factor(
            "warps", warps, powers_of_two(2, scheduler.most_threads // WARP_SIZE)
        ),
        "threadIdx.x": min(WARP_SIZE, scheduler.most_threads),
    }
    for loops in (copy.loops_of(copy.dims), [in_across, in_along]):
        rounds, _ = scheduler.share_out(loops, threads)
        scheduler.unroll(rounds)


def bind_outer_loops(scheduler: GPUScheduler, block: SBlockRV) -> None:
    """For any block: a thread for each iteration of as many of the outer loops as are independent."""
    sch = scheduler.sch
    nest = scheduler.nest(block)
    steps = nest.loops_of(nest.steps)
    if nest.accesses:
        scheduler.tries(scheduler.reorder, *nest.loops_of(in_memory_order(nest, nest.free)), *steps)
    carrying = [sch.op_of(loop) for loop in steps]
    loops = [
        loop
        for loop in sch.get_loops(block)
        if scheduler.extent(loop) != 1 and sch.op_of(loop) not in carrying
    ]
    for first, outermost in enumerate(loops):
        for stop in range(len(loops), first, -1):
            chosen = loops[first:stop]
            if scheduler.tries(over_grid, scheduler, chosen, math.prod(map(scheduler.size, chosen)), 1):
                return
        if scheduler.tries(sch.bind, outermost, BLOCK_AXES[0]):  # one that cannot be split, as it has a kind
            return
