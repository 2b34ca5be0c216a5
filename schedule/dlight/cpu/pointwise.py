"""Loops for a block whose instances are independent: copies, transposes and elementwise arithmetic."""

from __future__ import annotations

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
from xtir.schedule.dlight.strides import Dim, cost_of, runs

_MOST_SHUFFLED_STRIDE = 4
"""The back end loads vectors with strides up to this by shuffles, and others by gathers."""
_CHEAP, _LONG_CHAIN = 12, 20
_MOST_CASES = 8
_TRANSPOSED_BLOCK = 4
"""A large transpose goes in squares of this many tiles a side, so that both sides use whole pages."""
_VERY_LONG, _TALL_BLOCK = 1024, 16
"""Where both sides are this long, the blocks are taller."""


def vector_cost(dim: Dim, size: int, lanes: int) -> float:
    """About the cycles that the accesses take for one element, if a loop like `dim` is the vector."""

    def cost(access: Access, stride: int) -> float:
        if stride in (0, 1):
            return stride
        shuffled = -1 <= stride <= _MOST_SHUFFLED_STRIDE and not access.writes
        return abs(stride) + 1 if shuffled else lanes * (1 + access.writes)

    return (sum(cost(*item) for item in dim.strides.items()) + 1) * -(-size // lanes) / max(size, 1)


def fuse_runs(scheduler: CPUScheduler, nest: Nest, dims: list[Dim]) -> Nest:
    """Put `dims` in this order, and fuse those that are one run in memory where vectors gain by it."""
    scheduler.reorder(*(nest[dim] for dim in dims))
    for run in runs(dims):
        if len(run) > 1 and 1 in run[-1].strides.values() and run[-1].size % (2 * nest.lanes):
            scheduler.fuse([nest[dim] for dim in run])
    return nest if scheduler.op(nest.handle) is nest.block else scheduler.nest(nest.handle, nest.under)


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


def schedule_pointwise(scheduler: CPUScheduler, nest: Nest, parallel: bool) -> None:
    nest = fuse_runs(scheduler, nest, in_memory_order(nest, nest.dims))
    pair = transposed_pair(nest)
    if pair is not None and min(dim.size for dim in pair) >= TILE_SIZES[0]:
        outer = _transpose_tiles(scheduler, nest, *pair)
    else:
        vector = min(nest.dims[::-1], key=lambda dim: vector_cost(dim, dim.size, nest.lanes))
        cases = [dim for dim in nest.dims if dim is not vector and _chooses_formula(nest, dim)][-1:]
        width = nest.lanes if cases else vector_width(nest, vector.size if vector.static else 1)
        tiles, lanes = scheduler.tile(
            nest[vector], scheduler.factor("width", width, scheduler.widths(nest.lanes, vector.size))
        )
        outer = [loop for d in nest.dims if d not in cases for loop in (tiles if d is vector else [nest[d]])]
        scheduler.reorder(*outer, *(nest[dim] for dim in cases), lanes)
        scheduler.unroll(*(nest[dim] for dim in cases))
        scheduler.vectorize(lanes, nest.lanes)
    scheduler.spread(outer, nest.cycles * parallel)


def _transpose_tiles(scheduler: CPUScheduler, nest: Nest, across: Dim, along: Dim) -> list[LoopRV]:
    """Square tiles, which `stage-transposed-loads` turns in registers. Returns the loops outside them."""
    shortest = min(across.size, along.size)
    side = max(n for n in TILE_SIZES if n == TILE_SIZES[0] or (n <= nest.lanes and n < 2 * shortest))
    side = scheduler.choose("side", side, (n for n in TILE_SIZES if n < side))
    usual = _TRANSPOSED_BLOCK if shortest >= 4 * side * _TRANSPOSED_BLOCK else 1
    parts: dict[Dim, list[LoopRV]] = {}
    for dim in (dim for dim in nest.dims if dim in (across, along)):
        wanted = _TALL_BLOCK if shortest >= _VERY_LONG and not parts else usual
        tiles = scheduler.factor("tiles", wanted, (1 << n for n in range(6) if side << n < dim.size))
        parts[dim] = scheduler.sch.split(nest[dim], [None, *[live(tiles)] * (tiles > 1), side])
    outer = [parts[dim][0] if dim in parts else nest[dim] for dim in nest.dims]
    middle = [loop for loops in parts.values() for loop in loops[1:-1]]
    scheduler.reorder(*outer, *middle, parts[across][-1], parts[along][-1])
    scheduler.vectorize(parts[along][-1], side)
    if cost_of(nest.block) <= _CHEAP:
        scheduler.unroll(parts[across][-1])
    return outer
