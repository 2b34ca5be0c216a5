"""A space for any function on a GPU: each stage is inlined, or is a kernel with three levels of tiles.

blocks; threads; passes over the reduction, which fetch to shared memory; steps of a pass; a thread's results
"""

from __future__ import annotations

from xtir.dialects import stir, tirx
from xtir.dialects.index.integers import power_of_two
from xtir.dialects.rewriting import find
from xtir.dialects.sched.handles import LoopRV, SBlockRV
from xtir.dialects.tirx.intrinsics import BLOCK_AXES, THREAD_AXES, WARP_SIZE
from xtir.schedule.dlight.gpu.pointwise import bind_outer_loops
from xtir.schedule.dlight.gpu.scheduler import GPUScheduler, powers_of_two
from xtir.schedule.dlight.stages import in_memory_order, untangled
from xtir.schedule.search.generic import inline_by_choice, is_reused

_MOST_RESULTS = 64


def _fetch(scheduler: GPUScheduler, block: SBlockRV, number: int, home: LoopRV, threads: int) -> None:
    scheduler.sch.compute_at(cache := scheduler.sch.cache_read(block, number, "shared"), home)
    nest = scheduler.nest(cache, home)
    scheduler.require(bool(nest.dims) and all(dim.static for dim in nest.dims))
    scheduler.share_out([nest[dim] for dim in nest.dims], {THREAD_AXES[0]: threads})


def _tile(scheduler: GPUScheduler, block: SBlockRV) -> None:
    sch, nest = scheduler.sch, untangled(scheduler, block)
    free, steps = (
        in_memory_order(nest, [d for d in nest.dims if not d.carries]),
        [d for d in nest.dims if d.carries],
    )
    scheduler.require(bool(free and nest.writes) and not find(nest.block, tirx.ForOp))
    regroups = bool(steps) and nest.facts.updates is not None and len(nest.writes) == 1
    reads = stir.block_buffers(nest.block, "reads")
    reused = {reads.index(a.op.buffer) for a in nest.inputs if a.op.buffer in reads and is_reused(nest, a)}
    options = powers_of_two(1, min(steps[-1].size, scheduler.most_threads)) if regroups else ()
    sharers = scheduler.choose("sharers", 1, options)
    parts, threads, results = list[list[LoopRV]](), 1, 1
    for number, dim in reversed(list(enumerate(free))):
        room = min(scheduler.most_threads // sharers // threads, 2 * dim.size - 1)
        usual = min(power_of_two(room), WARP_SIZE, max(scheduler.usual_threads // sharers // threads, 1))
        own = scheduler.choose(f"threads{number}", usual, powers_of_two(1, room))
        most = min(_MOST_RESULTS // results, dim.size // own, 8) if sharers == 1 else 1
        each = scheduler.choose(f"results{number}", 1, powers_of_two(1, most))
        parts.insert(0, sch.split(nest[dim], [None, own, each]))
        threads, results = threads * own, results * each
    grid, crew, tile = ([part[level] for part in parts] for level in range(3))
    inner, passes = [nest[dim] for dim in steps], list[LoopRV]()
    if sharers > 1:
        inner[-1:] = sch.split(inner[-1], [None, sharers])
    elif regroups and reused:
        depth = scheduler.choose(
            "depth", min(16, power_of_two(steps[0].size)), powers_of_two(1, min(steps[0].size, 64))
        )
        *passes, inner[0] = sch.split(inner[0], [None, depth])
    sch.reorder(*grid, *crew, *passes, *inner, *tile)
    sch.bind(scheduler.fuse(grid), BLOCK_AXES[0])
    sch.bind(home := scheduler.fuse(crew), THREAD_AXES[sharers > 1])
    if sharers > 1:
        sch.bind(inner[-1], THREAD_AXES[0])
    elif regroups:
        scheduler.tries(lambda: sch.reverse_compute_at(sch.cache_write(block, 0, "local"), home))
        for number in sorted(reused):
            if scheduler.choose(f"shared{number}", 1, (0,)):
                scheduler.tries(_fetch, scheduler, block, number, passes[0], threads)
        scheduler.tries(sch.decompose_reduction, block, [*passes, *inner][0])
    scheduler.unroll(*tile)


def tile_stages(scheduler: GPUScheduler, stages: list[SBlockRV]) -> None:
    for block in scheduler.each(
        [b for b in scheduler.each(stages[::-1]) if not inline_by_choice(scheduler, b)]
    ):
        if not scheduler.tries(_tile, scheduler, block):
            bind_outer_loops(scheduler, block)
