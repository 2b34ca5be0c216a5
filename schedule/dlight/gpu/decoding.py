"""Products of a few vectors and a matrix of narrow or packed weights, which are decoded in registers."""

from __future__ import annotations

import math
from dataclasses import dataclass

from xtir.dialects.core import buffers
from xtir.dialects.sched.handles import LoopRV, SBlockRV
from xtir.passes.analysis.accesses import Access
from xtir.passes.analysis.kernels import has_window
from xtir.schedule.dlight.gpu.scheduler import GPUScheduler, main_input, ordered_steps, period_of, step_along
from xtir.schedule.dlight.scheduler import Nest
from xtir.schedule.dlight.strides import Dim, Walk, are_static, size_of

CHUNK = 8
"""The steps that are decoded together."""
_LARGEST_CACHE = 256


@dataclass
class Weights:
    """The largest input of a product, if a step takes fewer bytes of it than of another input."""

    word_bytes: int
    packing: int
    """The steps that share a word."""
    columns: Dim | None
    """The axis of the results along which words are neighbours; None if they are along the steps."""
    batch: list[Dim]
    """The axes of the results that use the same weights."""

    @staticmethod
    def of(walk: Walk) -> Weights | None:
        if len(walk.inputs) < 2 or len(walk.writes) != 1 or not walk.steps or not are_static(walk.steps):
            return None
        if walk.facts.updates is None or has_window(walk.block):
            return None
        main = main_input(walk)
        moving = [dim for dim in ordered_steps(walk) if dim.strides[main]]
        rows = [dim for dim in walk.free if dim.strides[main]]
        vectors = [read for read in walk.inputs if any(not dim.strides[read] for dim in rows)]
        if not moving or not vectors:
            return None
        word_bytes = _bytes(main)
        packing = math.prod(period_of(walk, main, dim) for dim in walk.steps)
        if packing.bit_count() != 1 or word_bytes >= packing * max(map(_bytes, vectors)):
            return None
        batch = [dim for dim in walk.free if dim not in rows]
        if step_along(walk, main, moving[-1]) == 1:
            return Weights(word_bytes, packing, None, batch)
        for dim in rows:
            if dim.strides[main] == 1:
                return Weights(word_bytes, packing, dim, batch)
        return None


def _bytes(access: Access) -> int:
    return buffers.dtype_of(access.buffer).bytes


def _load_ahead(scheduler: GPUScheduler, block: SBlockRV, number: int, home: LoopRV) -> None:
    """Copy what one iteration of `home` reads of an input into registers, in vectors."""
    cache = scheduler.sch.cache_read(block, number, "local", [block])
    scheduler.sch.compute_at(cache, home)
    copy = scheduler.nest(cache, home)
    scheduler.require(are_static(copy.dims) and size_of(copy.dims) <= _LARGEST_CACHE)
    for dim in copy.dims:
        if dim is copy.dims[-1] and dim.strides[copy.inputs[0]] == 1:
            scheduler.vectorize(copy[dim])
        else:
            scheduler.unroll(copy[dim])


def decode_in_registers(
    scheduler: GPUScheduler, nest: Nest, run: LoopRV, tile: list[Dim], along_rows: bool
) -> None:
    """`run` has the steps that a thread takes in one round, and `tile` its results.

    The words and the scales of a run are loaded once. The vectors come a chunk at a time, for all the tile.
    """
    sch = scheduler.sch
    block = nest.handle
    loops = sch.get_loops(block)
    thread = loops[[sch.op_of(loop) for loop in loops].index(sch.op_of(run)) - 1]
    chunks, step = sch.split(run, [None, min(CHUNK, scheduler.size(run))])
    results = nest.loops_of(tile)
    if along_rows:
        scheduler.reorder(*results, step)

    walk = Walk.over_axes(scheduler.op(block))
    main = main_input(walk)
    homes: dict[int, LoopRV] = {}
    for read in walk.inputs:
        if read.loaded(read.indices):  # a table of values
            continue
        is_vector = any(dim.strides[main] and not dim.strides[read] for dim in walk.free)
        homes[scheduler.read_index(read)] = chunks if is_vector else thread
    for number, home in homes.items():
        scheduler.tries(_load_ahead, scheduler, block, number, home)

    scheduler.unroll(chunks)
    if along_rows:
        scheduler.unroll(*results)
        scheduler.reduce_across_lanes(step)
        return
    scheduler.unroll(step, *results[:-1])
    if results:
        scheduler.vectorize(results[-1])
