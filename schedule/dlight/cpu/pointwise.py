"""Loops for a block whose instances are independent: copies, transposes and elementwise arithmetic."""

from __future__ import annotations

from xtir.dialects.index.integers import ceil_div
from xtir.dialects.sched.handles import LoopRV
from xtir.passes.analysis.accesses import Access
from xtir.passes.analysis.register_tiles import TILE_SIZES
from xtir.schedule.dlight.choices import live
from xtir.schedule.dlight.cpu.scheduler import CPUScheduler
from xtir.schedule.dlight.scheduler import Nest
from xtir.schedule.dlight.stages import (
    in_memory_order,
    transposed_pair,
)
from xtir.schedule.dlight.strides import Dim, are_static, cost_of, runs, size_of

_MOST_SHUFFLED_STRIDE = 4
"""The back end loads vectors with strides up to this by shuffles, and others by gathers."""
_CHEAP = 12
_LONG_CHAIN = 20
_MOST_CASES = 8
_TRANSPOSED_BLOCK = 4
"""A large transpose goes in squares of this many tiles a side, so that both sides use whole pages."""
_TALL_BLOCK = 16
_NARROW = 2
_VERY_LONG = 1024
"""Where both sides are this long, the blocks are taller."""


def _access_cost(access: Access, stride: int, lanes: int) -> float:
    if stride in (0, 1):
        return stride
    if access.writes:
        return 2 * lanes
    if -1 <= stride <= _MOST_SHUFFLED_STRIDE:
        return abs(stride) + 1
    return lanes


def vector_cost(dim: Dim, lanes: int) -> float:
    """About the cycles that the accesses take for one element, if `dim` is the vector."""
    each_vector = sum(_access_cost(access, stride, lanes) for access, stride in dim.strides.items()) + 1
    return each_vector * ceil_div(dim.size, lanes) / max(dim.size, 1)


def fuse_runs(scheduler: CPUScheduler, nest: Nest, dims: list[Dim]) -> Nest:
    """Put `dims` in this order, and fuse those that are one run in memory where vectors gain by it."""
    scheduler.reorder(*nest.loops_of(dims))
    for run in runs(dims):
        if len(run) > 1 and 1 in run[-1].strides.values() and run[-1].size % (2 * nest.lanes):
            scheduler.fuse(nest.loops_of(run))
    if scheduler.op(nest.handle) is nest.block:
        return nest
    return scheduler.nest(nest.handle, nest.under)


def vector_width(nest: Nest, size: int) -> int:
    """Several vectors at once hide the latency of a long computation, and the loop's own cost."""
    cost = cost_of(nest.block)
    wanted = nest.lanes * (4 if cost <= _CHEAP or cost > _LONG_CHAIN else 2)
    while wanted > nest.lanes and (wanted > 64 or (size % wanted and size < 4 * wanted)):
        wanted //= 2
    return wanted


def _chooses_formula(nest: Nest, dim: Dim) -> bool:
    """A short loop that is tested, and whose iterations read the same elements. Unrolled, they share them."""
    is_short = dim.static and dim.tested and dim.size <= _MOST_CASES
    return is_short and any(not dim.strides[read] for read in nest.inputs if nest.footprint(read) > dim.size)


def _along_vectors(scheduler: CPUScheduler, nest: Nest) -> list[LoopRV]:
    """Returns the loops outside the vectors."""
    vector = min(reversed(nest.dims), key=lambda dim: vector_cost(dim, nest.lanes))
    cases = [dim for dim in nest.dims if dim is not vector and _chooses_formula(nest, dim)][-1:]
    width = nest.lanes
    if not cases:
        # The ragged end of a symbolic row is masked, which only a long computation repays.
        symbolic = nest.lanes * (2 if cost_of(nest.block) > _LONG_CHAIN else 1)
        width = vector_width(nest, vector.size if vector.static else symbolic)
    width = scheduler.factor("width", width, scheduler.widths(nest.lanes, vector.size))
    tiles, lanes = scheduler.tile(nest[vector], width)
    outer = nest.with_tiles([dim for dim in nest.dims if dim not in cases], {vector: tiles})
    scheduler.reorder(*outer, *nest.loops_of(cases), lanes)
    scheduler.unroll(*nest.loops_of(cases))
    scheduler.vectorize(lanes, nest.lanes)
    return outer


def schedule_pointwise(scheduler: CPUScheduler, nest: Nest, parallel: bool) -> None:
    nest = fuse_runs(scheduler, nest, in_memory_order(nest, nest.dims))
    pair = transposed_pair(nest)
    if pair is not None and min(dim.size for dim in pair) >= TILE_SIZES[0]:
        outer = _transpose_tiles(scheduler, nest, *pair)
    else:
        outer = _along_vectors(scheduler, nest)
    if parallel:
        scheduler.spread(outer, nest.cycles)


def _block_tiles(first: Dim, second: Dim, side: int) -> tuple[int, int]:
    """How many tiles a block has along the outer loop and along the inner."""
    shortest = min(first.size, second.size)
    if shortest >= _VERY_LONG:
        return _TALL_BLOCK, _TRANSPOSED_BLOCK
    if shortest >= 4 * side * _TRANSPOSED_BLOCK:
        return _TRANSPOSED_BLOCK, _TRANSPOSED_BLOCK
    is_long = [dim.size >= _VERY_LONG or not dim.static for dim in (first, second)]
    if not any(is_long):
        return 1, 1
    narrow = 1 if shortest % (2 * side) else 2
    return (2 * _TRANSPOSED_BLOCK, narrow) if is_long[0] else (narrow, _TRANSPOSED_BLOCK)


def _task_order(scheduler: CPUScheduler, nest: Nest, across: Dim, along: Dim) -> list[Dim]:
    """Threads divide the many rows of a narrow input, as those that wrote it did."""
    rows = nest.dims[nest.dims.index(across) + 1 :]
    is_narrow = across.static and (size_of(rows) >= _NARROW * across.size or not are_static(rows))
    if along in rows and scheduler.decide("by_rows", is_narrow and scheduler.cores > 1):
        return [*(dim for dim in nest.dims if dim is not across), across]
    return nest.dims


def _transpose_tiles(scheduler: CPUScheduler, nest: Nest, across: Dim, along: Dim) -> list[LoopRV]:
    """Square tiles, which `stage-transposed-loads` turns in registers. Returns the loops outside them."""
    shortest = min(across.size, along.size)
    side = max((n for n in TILE_SIZES if n <= nest.lanes and n < 2 * shortest), default=TILE_SIZES[0])
    side = scheduler.choose("side", side, (n for n in TILE_SIZES if n < side))
    order = _task_order(scheduler, nest, across, along)
    first, second = sorted((across, along), key=order.index)
    blocks: dict[Dim, list[LoopRV]] = {}
    middle: list[LoopRV] = []
    inner: dict[Dim, LoopRV] = {}
    for dim, wanted in zip((first, second), _block_tiles(first, second, side)):
        tiles = scheduler.factor("tiles", wanted, (1 << n for n in range(6) if side << n < dim.size))
        factors = [None, live(tiles), side] if tiles > 1 else [None, side]
        block, *in_block, inner[dim] = scheduler.sch.split(nest[dim], factors)
        blocks[dim] = [block]
        middle += in_block
    outer = nest.with_tiles(order, blocks)
    scheduler.reorder(*outer, *middle, inner[across], inner[along])
    scheduler.vectorize(inner[along], side)
    if cost_of(nest.block) <= _CHEAP:
        scheduler.unroll(inner[across])
    return outer
