"""A space for any function on a GPU: each stage is inlined, or is a kernel with three levels of tiles.

blocks; threads; passes over the reduction, which fetch to shared memory; steps of a pass; a thread's results
"""

from __future__ import annotations

from xtir.dialects import stir, tirx
from xtir.dialects.rewriting import find
from xtir.dialects.tirx.intrinsics import BLOCK_AXES, THREAD_AXES, WARP_SIZE
from xtir.schedule.dlight.gpu.plan import Plan, power_of_two, powers_of_two
from xtir.schedule.dlight.gpu.pointwise import bind_outer_loops
from xtir.schedule.dlight.stages import in_memory_order, untangled
from xtir.schedule.handles import LoopRV, SBlockRV
from xtir.schedule.search.generic import inline_by_choice, is_reused

_MOST_RESULTS = 64


def _fetch(plan: Plan, block: SBlockRV, number: int, home: LoopRV, threads: int) -> None:
    plan.sch.compute_at(cache := plan.sch.cache_read(block, number, "shared"), home)
    nest = plan.nest(cache, home)
    plan.require(bool(nest.dims) and all(dim.static for dim in nest.dims))
    plan.share_out([nest[dim] for dim in nest.dims], {THREAD_AXES[0]: threads})


def _tile(plan: Plan, block: SBlockRV) -> None:
    sch, nest = plan.sch, untangled(plan, block)
    free, steps = (
        in_memory_order(nest, [d for d in nest.dims if not d.carries]),
        [d for d in nest.dims if d.carries],
    )
    plan.require(bool(free and nest.writes) and not find(nest.block, tirx.ForOp))
    regroups = bool(steps) and nest.facts.updates is not None and len(nest.writes) == 1
    reads = stir.block_buffers(nest.block, "reads")
    reused = {reads.index(a.op.buffer) for a in nest.inputs if a.op.buffer in reads and is_reused(nest, a)}
    options = powers_of_two(1, min(steps[-1].size, plan.most_threads)) if regroups else ()
    sharers = plan.choose("sharers", 1, options)
    parts, threads, results = list[list[LoopRV]](), 1, 1
    for number, dim in reversed(list(enumerate(free))):
        room = min(plan.most_threads // sharers // threads, 2 * dim.size - 1)
        usual = min(power_of_two(room), WARP_SIZE, max(plan.usual_threads // sharers // threads, 1))
        own = plan.choose(f"threads{number}", usual, powers_of_two(1, room))
        most = min(_MOST_RESULTS // results, dim.size // own, 8) if sharers == 1 else 1
        each = plan.choose(f"results{number}", 1, powers_of_two(1, most))
        parts.insert(0, sch.split(nest[dim], [None, own, each]))
        threads, results = threads * own, results * each
    grid, crew, tile = ([part[level] for part in parts] for level in range(3))
    inner, passes = [nest[dim] for dim in steps], list[LoopRV]()
    if sharers > 1:
        inner[-1:] = sch.split(inner[-1], [None, sharers])
    elif regroups and reused:
        depth = plan.choose(
            "depth", min(16, power_of_two(steps[0].size)), powers_of_two(1, min(steps[0].size, 64))
        )
        *passes, inner[0] = sch.split(inner[0], [None, depth])
    sch.reorder(*grid, *crew, *passes, *inner, *tile)
    sch.bind(plan.fuse(grid), BLOCK_AXES[0])
    sch.bind(home := plan.fuse(crew), THREAD_AXES[sharers > 1])
    if sharers > 1:
        sch.bind(inner[-1], THREAD_AXES[0])
    elif regroups:
        plan.tries(lambda: sch.reverse_compute_at(sch.cache_write(block, 0, "local"), home))
        for number in sorted(reused):
            if plan.choose(f"shared{number}", 1, (0,)):
                plan.tries(_fetch, plan, block, number, passes[0], threads)
        plan.tries(sch.decompose_reduction, block, [*passes, *inner][0])
    plan.unroll(*tile)


def tile_stages(plan: Plan, stages: list[SBlockRV]) -> None:
    for block in plan.each([b for b in plan.each(stages[::-1]) if not inline_by_choice(plan, b)]):
        if not plan.tries(_tile, plan, block):
            bind_outer_loops(plan, block)
