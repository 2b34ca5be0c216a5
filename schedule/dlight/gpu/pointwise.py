"""Kernels for a block whose instances are independent, and for any block as far as they are."""

from __future__ import annotations

from xtir.dialects import buffers
from xtir.dialects.index.integers import power_of_two
from xtir.dialects.sched.handles import LoopRV, SBlockRV
from xtir.dialects.tirx.intrinsics import BLOCK_AXES, WARP_SIZE
from xtir.schedule.dlight.gpu.scheduler import VECTOR_BYTES, GPUScheduler, powers_of_two
from xtir.schedule.dlight.scheduler import Nest
from xtir.schedule.dlight.stages import in_memory_order, transposed_pair
from xtir.schedule.dlight.strides import Dim, runs, size_of

_LARGE = 256
"""From so many rows and columns on, a transpose takes larger tiles."""


def vector_lanes(nest: Nest, dims: list[Dim]) -> int:
    """How many of the fused iterations of `dims` one thread can take as a vector."""
    if not dims or any(dims[-1].strides[write] != 1 for write in nest.writes):
        return 1
    moving = [access for access in nest.accesses if dims[-1].strides[access] == 1]
    lanes, last = (
        VECTOR_BYTES // max(buffers.dtype_of(access.buffer).bytes for access in moving),
        runs(dims)[-1],
    )
    if len(last) == len(dims):
        return min(lanes, power_of_two(size_of(last)))
    return min(lanes, size_of(last) & -size_of(last) or 1) if last[0].static else 1


def over_grid(scheduler: GPUScheduler, loops: list[LoopRV], count: int, lanes: int = 1) -> None:
    """One thread for each `lanes` of about `count` iterations."""
    threads = min(scheduler.usual_threads, max(power_of_two(2 * count / lanes - 1), WARP_SIZE))
    threads = scheduler.factor("threads", threads, powers_of_two(WARP_SIZE, scheduler.most_threads))
    blocks, vector = scheduler.share_out(loops, {"threadIdx.x": threads}, lanes)
    scheduler.sch.bind(blocks, BLOCK_AXES[0])
    if lanes > 1:
        scheduler.vectorize(vector)


def schedule_pointwise(scheduler: GPUScheduler, block: SBlockRV) -> None:
    nest = scheduler.nest(block)
    scheduler.require(bool(nest.dims and nest.writes) and not any(dim.carries for dim in nest.dims))
    dims = sorted(nest.dims, key=lambda dim: -abs(dim.strides[nest.writes[0]]))
    scheduler.reorder(*(loops := [nest[dim] for dim in dims]))
    lanes = vector_lanes(nest, dims)
    over_grid(scheduler, loops, size_of(dims), scheduler.choose("lanes", lanes, powers_of_two(1, lanes)))


def schedule_transpose(scheduler: GPUScheduler, block: SBlockRV) -> None:
    """A tile goes through padded shared memory, so that both the reads and the writes run along rows."""
    sch, nest = scheduler.sch, scheduler.nest(block)
    pair = transposed_pair(nest) if nest.writes and not any(dim.carries for dim in nest.dims) else None
    scheduler.require(pair is not None and min(dim.size for dim in pair) >= WARP_SIZE // 2)
    assert pair is not None
    across, along = pair
    read = next(a for a in nest.inputs if across.strides[a] == 1 and along.strides[a] > 1)
    size = buffers.dtype_of(read.buffer).bytes
    sides = [
        n
        for n in (WARP_SIZE, 2 * WARP_SIZE)
        if n * (n + 4) * size <= scheduler.target.max_shared_memory_per_block
    ]
    scheduler.require(bool(sides))
    side = scheduler.choose("side", sides[-(min(across.size, along.size) >= _LARGE and size <= 4)], sides)
    parts = {dim: sch.split(nest[dim], [None, side]) for dim in pair}
    outer = [parts[dim][0] if dim in parts else nest[dim] for dim in in_memory_order(nest, nest.dims)]
    scheduler.reorder(*outer, *(tile := [parts[across][1], parts[along][1]]))
    home, cache = (
        scheduler.bind_grid(outer),
        sch.cache_read(block, scheduler.read_index(block, read), "shared", [block]),
    )
    sch.compute_at(cache, home)
    sch.storage_align(cache, 0, -2, WARP_SIZE, max(4 // size, 1))
    copy = scheduler.nest(cache, home)
    scheduler.require(all(dim.static for dim in copy.dims) and 1 < size_of(copy.dims) <= 2 * side * side)
    warps = max(scheduler.usual_threads // WARP_SIZE, 1)
    threads = {
        "threadIdx.y": scheduler.factor(
            "warps", warps, powers_of_two(2, scheduler.most_threads // WARP_SIZE)
        ),
        "threadIdx.x": min(WARP_SIZE, scheduler.most_threads),
    }
    for loops in ([copy[dim] for dim in copy.dims], tile):
        scheduler.unroll(scheduler.share_out(loops, threads)[0])


def bind_outer_loops(scheduler: GPUScheduler, block: SBlockRV) -> None:
    """For any block: a thread for each iteration of as many of the outer loops as are independent."""
    nest, sch = scheduler.nest(block), scheduler.sch
    free = [nest[dim] for dim in in_memory_order(nest, nest.dims) if not dim.carries] if nest.accesses else []
    scheduler.tries(scheduler.reorder, *free, *(nest[dim] for dim in nest.dims if dim.carries))
    loops = [loop for loop in sch.get_loops(block) if scheduler.extent(loop) != 1]
    carrying = [sch.get(nest[dim]) for dim in nest.dims if dim.carries]
    loops = [loop for loop in loops if sch.get(loop) not in carrying]
    for first in range(len(loops)):
        for last in reversed(range(first, len(loops))):
            count = 1
            for loop in (chosen := loops[first : last + 1]):
                count *= scheduler.size(loop)
            if scheduler.tries(over_grid, scheduler, chosen, count):
                return
        if scheduler.tries(
            sch.bind, loops[first], BLOCK_AXES[0]
        ):  # one that cannot be split, as it has a kind
            return
