"""Runs a chain of stages tile by tile, so that what passes between them stays in the cache."""

from __future__ import annotations

import math

from xtir.dialects.sched.handles import LoopRV, SBlockRV
from xtir.passes.analysis.accesses import Access
from xtir.schedule.dlight.cpu.blocks import schedule_block
from xtir.schedule.dlight.cpu.reducing import reusing_dims, streamed_width, vector_dim
from xtir.schedule.dlight.cpu.scheduler import CPUScheduler, even_tile
from xtir.schedule.dlight.scheduler import Nest
from xtir.schedule.dlight.stages import (
    feeding_stages,
    in_memory_order,
    instances,
    slides,
    untangled,
)
from xtir.schedule.dlight.strides import IRREGULAR, Dim, Walk, cost_of, count, size_of

_TILE_ELEMENTS = 1024
"""How many instances the busiest stage has in one tile."""
_NEIGHBOURS = 4
"""A window's steps are not counted against a tile, which needs room for a few results side by side."""
_BAND = 32
"""So many rows make the halo of a stencil a small part of its tile."""
_MOST_REPEATED = 1.3
_COSTLY, _COSTLY_TILES = 40, 4
"""Around a costly stage tiles are larger, so that one row need not wait for its own reductions."""
_FEW = 8


def _few_reusers(dim: Dim, reads: list[Access], stage: Walk) -> bool:
    """Whether the few iterations of a consumer's loop need results that come from one pass over an input."""
    axes = {other.loop.var for other in reusing_dims(stage) if other.size <= _FEW}
    pairs = [pair for read in reads for pair in zip(read.indices, stage.writes[0].indices)]
    return any(dim.loop.var in mine.vars and axes & theirs.vars for mine, theirs in pairs)


def _shared_dims(nest: Nest, stages: list[Walk]) -> list[Dim]:
    """The loops whose iterations need different parts of the stages; a stage that would leave none is out."""
    shared = [dim for dim in in_memory_order(nest, nest.dims) if not dim.carries]
    used = False
    for stage in stages:
        reads = [read for read in nest.inputs if any(read.buffer is write.buffer for write in stage.writes)]
        kept = [dim for dim in shared if all(0 < abs(dim.strides[read]) < IRREGULAR for read in reads)]
        kept = [dim for dim in kept if not _few_reusers(dim, reads, stage)]
        if reads and kept:
            shared, used = kept, True
    return shared if used else []


def _is_costly(stages: list[Walk]) -> bool:
    return any(cost_of(stage.block) > _COSTLY for stage in stages)


def _has_halo(nest: Nest, dim: Dim, stages: list[Walk]) -> bool:
    """Whether a stage is read at several places along a loop, so that its tiles overlap there."""
    made = {write.buffer for stage in stages for write in stage.writes}
    places = {
        (a.buffer, e) for a in nest.inputs if a.buffer in made for e in a.indices if dim.loop.var in e.vars
    }
    return len(places) > len({buffer for buffer, _ in places})


def _tile_loops(scheduler: CPUScheduler, nest: Nest, stages: list[Walk]) -> list[LoopRV]:
    """Cut the last stage into tiles, and return the loops over them."""
    shared = _shared_dims(nest, stages)
    scheduler.require(bool(shared))
    inner = [dim for dim in nest.dims if dim not in shared]
    elements = max(count(stage.loops) for stage in (nest, *stages)) / max(size_of(shared), 1)
    windows = [size_of(d for d in s.dims if d.carries) for s in stages if any(slides(s, d) for d in s.dims)]
    usual = _TILE_ELEMENTS * max(
        [_COSTLY_TILES if _is_costly([nest, *stages]) else 1, *(_NEIGHBOURS * steps for steps in windows)]
    )
    for number, dim in reversed(list(enumerate(shared))):
        row = math.ceil(elements * size_of(shared[number + 1 :]))
        rows = min(_BAND, scheduler.target.cache_bytes(2) // 2 // max(row * nest.element_bytes, 1))
        if _has_halo(nest, dim, stages) and rows >= _BAND // 4:
            usual = max(usual, rows * row)
    budget = scheduler.choose("tile_elements", usual, (1 << n for n in range(7, 18)))
    streamed = [
        width
        for stage in stages
        if (vector := vector_dim(stage, scheduler.lanes(stage)))
        and (width := streamed_width(scheduler, stage, vector))
    ]
    # A window slides along the inner loops of a pooling, and tiles there would compute their borders twice.
    while len(shared) > 1 and (elements * shared[-1].size <= budget or slides(nest, shared[-1])):
        elements *= shared[-1].size
        inner.insert(0, shared.pop())
    cut, wanted = shared.pop(), max(int(budget / max(elements, 1)), 1)
    multiple = nest.lanes if any(cut.strides[write] == 1 for write in nest.writes) else 1
    size = even_tile(cut.size, wanted, multiple) if cut.static else -(-wanted // multiple) * multiple
    size = max(streamed) if streamed and multiple > 1 else size
    tiles, tile = ([nest[cut]], None) if size == 1 else scheduler.tile(nest[cut], size)
    outer = [*(nest[dim] for dim in shared), *tiles]
    scheduler.require(bool(outer))
    scheduler.reorder(*outer, *filter(None, [tile]), *(nest[dim] for dim in inner))
    return outer


def schedule_group(
    scheduler: CPUScheduler,
    last: SBlockRV,
    candidates: list[SBlockRV],
    taken: list[SBlockRV],
    parallel: bool = True,
) -> None:
    """Move stages that feed `last` into the loops over its tiles. `taken` receives those that went."""
    feeding = feeding_stages(scheduler, last, candidates)
    scheduler.require(bool(feeding) and bool(scheduler.choose("together", 1, (0,))))
    stages, nest = [stage for _, stage in feeding], untangled(scheduler, last)
    cycles = nest.cycles + sum(count(s.loops) * cost_of(s.block) / scheduler.lanes(s) for s in stages)
    home = scheduler.spread(_tile_loops(scheduler, nest, stages), cycles * parallel)[-1]

    def move(block: SBlockRV) -> None:
        before = instances(scheduler, block)
        scheduler.sch.compute_at(block, home)
        scheduler.require(instances(scheduler, block) <= before * max(_MOST_REPEATED, padding * 1.01))

    padding = instances(scheduler, last) / max(count(nest.context.loops), 1)
    moved = [block for block, _ in feeding if scheduler.tries(move, block)]
    scheduler.require(bool(moved))
    for block in (*reversed(moved), last):
        schedule_block(scheduler, block, home, parallel=False)
    # Memory stands idle while a costly stage works on what is in the cache.
    large = count(nest.loops) * nest.element_bytes > scheduler.cores * scheduler.target.cache_bytes(2)
    if large and scheduler.choose("prefetch", int(_is_costly([nest, *stages])), (0, 1)):
        scheduler.prefetch_next(home)
    taken += moved
