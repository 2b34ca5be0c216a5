"""Runs a chain of stages tile by tile, so that what passes between them stays in the cache."""

from __future__ import annotations

import math

from xdsl.ir import SSAValue

from xtir.dialects.index import Expr
from xtir.dialects.index.integers import round_up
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
_COSTLY = 40
_COSTLY_TILES = 4
"""Around a costly stage tiles are larger, so that one row need not wait for its own reductions."""
_FEW = 8


def _few_reusers(dim: Dim, reads: list[Access], stage: Walk) -> bool:
    """Whether the few iterations of a consumer's loop need results that come from one pass over an input."""
    axes = {other.loop.var for other in reusing_dims(stage) if other.size <= _FEW}
    pairs = [pair for read in reads for pair in zip(read.indices, stage.writes[0].indices)]
    return any(dim.loop.var in mine.vars and axes & theirs.vars for mine, theirs in pairs)


def _shared_dims(nest: Nest, stages: list[Walk]) -> list[Dim]:
    """The loops whose iterations need different parts of the stages; a stage that would leave none is out."""
    shared = in_memory_order(nest, nest.free)
    used = False
    for stage in stages:
        reads = [read for read in nest.inputs if any(read.buffer is write.buffer for write in stage.writes)]
        kept = [dim for dim in shared if all(0 < abs(dim.strides[read]) < IRREGULAR for read in reads)]
        kept = [dim for dim in kept if not _few_reusers(dim, reads, stage)]
        if reads and kept:
            shared = kept
            used = True
    return shared if used else []


def _is_costly(stages: list[Walk]) -> bool:
    return any(cost_of(stage.block) > _COSTLY for stage in stages)


def _has_halo(nest: Nest, dim: Dim, stages: list[Walk]) -> bool:
    """Whether a stage is read at several places along a loop, so that its tiles overlap there."""
    made = {write.buffer for stage in stages for write in stage.writes}
    places: dict[SSAValue, set[Expr]] = {buffer: set() for buffer in made}
    for read in nest.inputs:
        if read.buffer in made:
            places[read.buffer].update(index for index in read.indices if dim.loop.var in index.vars)
    return any(len(indices) > 1 for indices in places.values())


def _usual_tile(
    scheduler: CPUScheduler, nest: Nest, stages: list[Walk], shared: list[Dim], elements: float
) -> int:
    """In instances of the busiest stage, which has `elements` for each iteration of the `shared` loops."""
    usual = _TILE_ELEMENTS
    if _is_costly([nest, *stages]):
        usual *= _COSTLY_TILES
    for stage in stages:
        if any(slides(stage, dim) for dim in stage.dims):
            usual = max(usual, _TILE_ELEMENTS * _NEIGHBOURS * size_of(stage.steps))
    for number, dim in enumerate(shared):
        row = math.ceil(elements * size_of(shared[number + 1 :]))
        rows = min(_BAND, scheduler.target.cache_bytes(2) // 2 // max(row * nest.element_bytes, 1))
        if _has_halo(nest, dim, stages) and rows >= _BAND // 4:
            usual = max(usual, rows * row)
    return usual


def _tile_size(scheduler: CPUScheduler, nest: Nest, stages: list[Walk], cut: Dim, wanted: int) -> int:
    if any(cut.strides[write] == 1 for write in nest.writes):
        multiple = nest.lanes
    else:
        multiple = 1
    streamed = 0
    for stage in stages:
        vector = vector_dim(stage, scheduler.lanes(stage))
        if vector is not None:
            streamed = max(streamed, streamed_width(scheduler, stage, vector) or 0)
    if streamed and multiple > 1:
        return streamed
    if cut.static:
        return even_tile(cut.size, wanted, multiple)
    return round_up(wanted, multiple)


def _tile_loops(scheduler: CPUScheduler, nest: Nest, stages: list[Walk]) -> list[LoopRV]:
    """Cut the last stage into tiles, and return the loops over them."""
    shared = _shared_dims(nest, stages)
    scheduler.require(bool(shared))
    inner = [dim for dim in nest.dims if dim not in shared]
    elements = max(count(stage.loops) for stage in (nest, *stages)) / max(size_of(shared), 1)
    usual = _usual_tile(scheduler, nest, stages, shared, elements)
    budget = scheduler.choose("tile_elements", usual, (1 << n for n in range(7, 18)))
    # A window slides along the inner loops of a pooling, and tiles there would compute their borders twice.
    while len(shared) > 1 and (elements * shared[-1].size <= budget or slides(nest, shared[-1])):
        elements *= shared[-1].size
        inner.insert(0, shared.pop())
    cut = shared.pop()
    size = _tile_size(scheduler, nest, stages, cut, max(int(budget / max(elements, 1)), 1))
    outer = nest.loops_of(shared)
    inside = nest.loops_of(inner)
    if size == 1:
        outer.append(nest[cut])
    else:
        tiles, tile = scheduler.tile(nest[cut], size)
        outer += tiles
        inside.insert(0, tile)
    scheduler.require(bool(outer))
    scheduler.reorder(*outer, *inside)
    return outer


def schedule_group(
    scheduler: CPUScheduler, last: SBlockRV, candidates: list[SBlockRV], taken: list[SBlockRV], parallel: bool
) -> None:
    """Move stages that feed `last` into the loops over its tiles. `taken` receives those that went."""
    feeding = feeding_stages(scheduler, last, candidates)
    scheduler.require(bool(feeding) and scheduler.decide("together", True))
    stages = [stage for _, stage in feeding]
    nest = untangled(scheduler, last)
    tiles = _tile_loops(scheduler, nest, stages)
    if parallel:
        cycles = sum(count(stage.loops) * cost_of(stage.block) / scheduler.lanes(stage) for stage in stages)
        tiles = scheduler.spread(tiles, nest.cycles + cycles)
    home = tiles[-1]
    padding = instances(scheduler, last) / max(count(nest.context.loops), 1)

    def move(block: SBlockRV) -> None:
        before = instances(scheduler, block)
        scheduler.sch.compute_at(block, home)
        scheduler.require(instances(scheduler, block) <= before * max(_MOST_REPEATED, padding * 1.01))

    moved = [block for block, _ in feeding if scheduler.tries(move, block)]
    scheduler.require(bool(moved))
    for block in (*reversed(moved), last):
        schedule_block(scheduler, block, home, parallel=False)
    # Memory stands idle while a costly stage works on what is in the cache.
    is_large = count(nest.loops) * nest.element_bytes > scheduler.cores * scheduler.target.cache_bytes(2)
    if is_large and scheduler.decide("prefetch", _is_costly([nest, *stages])):
        scheduler.prefetch_next(home)
    taken += moved
