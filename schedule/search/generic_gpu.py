"""A space for any function on a GPU: each stage is inlined, or is a kernel with three levels of tiles.

blocks; threads; passes over the reduction, which fetch to shared memory; steps of a pass; a thread's results
"""

from __future__ import annotations

from xtir.dialects import stir, tirx
from xtir.dialects.index.integers import power_of_two
from xtir.dialects.kernels.rewriting import find
from xtir.dialects.sched.handles import LoopRV, SBlockRV
from xtir.dialects.tirx.intrinsics import BLOCK_AXES, THREAD_AXES, WARP_SIZE
from xtir.schedule.dlight.gpu.pointwise import bind_outer_loops
from xtir.schedule.dlight.gpu.scheduler import GPUScheduler, powers_of_two
from xtir.schedule.dlight.scheduler import Nest
from xtir.schedule.dlight.stages import in_memory_order, untangled
from xtir.schedule.dlight.strides import are_static
from xtir.schedule.search.generic import is_reused, not_inlined

_MOST_RESULTS = 64


def _fetch(scheduler: GPUScheduler, block: SBlockRV, number: int, home: LoopRV, threads: int) -> None:
    cache = scheduler.sch.cache_read(block, number, "shared")
    scheduler.sch.compute_at(cache, home)
    nest = scheduler.nest(cache, home)
    scheduler.require(bool(nest.dims) and are_static(nest.dims))
    scheduler.share_out(nest.loops_of(nest.dims), {THREAD_AXES[0]: threads})


def _split_results(scheduler: GPUScheduler, nest: Nest, sharers: int) -> tuple[list[list[LoopRV]], int]:
    """For each free loop, those over blocks, threads and a thread's results; and the number of threads."""
    parts: list[list[LoopRV]] = []
    threads = 1
    results = 1
    for number, dim in reversed(list(enumerate(in_memory_order(nest, nest.free)))):
        room = min(scheduler.most_threads // sharers // threads, 2 * dim.size - 1)
        usual = min(power_of_two(room), WARP_SIZE, max(scheduler.usual_threads // sharers // threads, 1))
        own = scheduler.choose(f"threads{number}", usual, powers_of_two(1, room))
        most = min(_MOST_RESULTS // results, dim.size // own, 8) if sharers == 1 else 1
        each = scheduler.choose(f"results{number}", 1, powers_of_two(1, most))
        parts.insert(0, scheduler.sch.split(nest[dim], [None, own, each]))
        threads *= own
        results *= each
    return parts, threads


def _tile(scheduler: GPUScheduler, block: SBlockRV) -> None:
    sch = scheduler.sch
    nest = untangled(scheduler, block)
    steps = nest.steps
    scheduler.require(bool(nest.free and nest.writes) and not find(nest.block, tirx.ForOp))
    regroups = bool(steps) and nest.facts.updates is not None and len(nest.writes) == 1
    reads = stir.block_buffers(nest.block, "reads")
    reused = {reads.index(a.op.buffer) for a in nest.inputs if a.op.buffer in reads and is_reused(nest, a)}
    options = powers_of_two(1, min(steps[-1].size, scheduler.most_threads)) if regroups else ()
    sharers = scheduler.choose("sharers", 1, options)

    parts, threads = _split_results(scheduler, nest, sharers)
    grid, crew, tile = zip(*parts)
    inner = nest.loops_of(steps)
    passes: list[LoopRV] = []
    if sharers > 1:
        inner[-1:] = sch.split(inner[-1], [None, sharers])
    elif regroups and reused:
        length = steps[0].size
        depth = scheduler.choose("depth", min(16, power_of_two(length)), powers_of_two(1, min(length, 64)))
        *passes, inner[0] = sch.split(inner[0], [None, depth])
    sch.reorder(*grid, *crew, *passes, *inner, *tile)
    sch.bind(scheduler.fuse(grid), BLOCK_AXES[0])
    home = scheduler.fuse(crew)
    if sharers > 1:
        sch.bind(home, THREAD_AXES[1])
        sch.bind(inner[-1], THREAD_AXES[0])
    else:
        sch.bind(home, THREAD_AXES[0])
    if regroups and sharers == 1:
        scheduler.tries(lambda: sch.reverse_compute_at(sch.cache_write(block, 0, "local"), home))
        for number in sorted(reused):
            if scheduler.decide(f"shared{number}", True):
                scheduler.tries(_fetch, scheduler, block, number, passes[0], threads)
        scheduler.tries(sch.decompose_reduction, block, [*passes, *inner][0])
    scheduler.unroll(*tile)


def tile_stages(scheduler: GPUScheduler, stages: list[SBlockRV]) -> None:
    for block in scheduler.each(not_inlined(scheduler, stages)):
        if not scheduler.tries(_tile, scheduler, block):
            bind_outer_loops(scheduler, block)
