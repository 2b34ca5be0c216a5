"""A space for any function on a CPU: each stage is inlined or placed, and then tiled on three levels.

    parallel tasks; passes over the reduction; tiles of a task; steps of a pass; the tile in registers

It knows no operator. Its defaults are only where a search starts.
"""

from __future__ import annotations

import math
from collections.abc import Iterable, Sequence
from typing import Any

from xtir.dialects import stir, tirx
from xtir.dialects.rewriting import find
from xtir.dialects.sched.handles import LoopRV, SBlockRV
from xtir.passes.analysis.accesses import Access, Analysis, is_temporary
from xtir.schedule.dlight.cpu.scheduler import PARALLEL_CYCLES, CPUScheduler, even_tile
from xtir.schedule.dlight.scheduler import Nest, Scheduler
from xtir.schedule.dlight.stages import in_memory_order, instances, transposed_pair, untangled
from xtir.schedule.dlight.strides import Dim, count, size_of

_TASK_RESULTS = 1 << 14
_MOST_REPEATED = 2.5
_REUSE = 4
"""An input is worth a copy only if each element is used so many times."""
_HEIGHTS = (1, 2, 3, 4, 5, 6, 7, 8, 10, 12, 14, 16)


def inline_by_choice(scheduler: Scheduler, block: SBlockRV) -> bool:
    """By default, if no element is then computed twice."""
    op = scheduler.op(block)
    stores, analysis = find(op, tirx.StoreOp), Analysis(op)
    if op.init is not None or len(stores) != 1 or not is_temporary(stores[0].buffer):
        return False
    reads = {(a.op.parent, a.op.exprs): a for a in analysis.accesses_to(stores[0].buffer) if not a.writes}
    once = sum(count(read.loops) for read in reads.values()) <= instances(scheduler, block)
    return bool(scheduler.choose("inline", int(once), (0, 1))) and scheduler.tries(
        scheduler.sch.compute_inline, block
    )


def is_reused(nest: Nest, read: Access) -> bool:
    return nest.footprint(read) * _REUSE <= count(nest.loops)


def tile_sizes(total: int) -> set[int]:
    return {total, *(even_tile(total, 1 << n) for n in range(total.bit_length()))}


class _Tiler:
    """Tiles the loops that one block has to itself. A `copy` has no knobs."""

    def __init__(self, scheduler: CPUScheduler, nest: Nest, homes: list[LoopRV], copy: bool) -> None:
        self.scheduler, self.sch, self.nest, self.homes, self.copy = (
            scheduler,
            scheduler.sch,
            nest,
            homes,
            copy,
        )
        self.free = in_memory_order(nest, [dim for dim in nest.dims if not dim.carries])
        self.steps = [dim for dim in nest.dims if dim.carries]
        self.regroups = nest.facts.updates is not None and len(nest.writes) == 1
        options = sorted([*self.steps[::-1] * self.regroups, *self.free[::-1]], key=self._vector_cost)
        scheduler.require(bool(options))
        self.vector = options[self.choose("vector", 0, range(min(len(options), 3)))]
        axes = nest.block.axes
        self.axis = {
            d: n for d in nest.dims for n, axis in enumerate(axes) if d.loop.var in axis.binding.vars
        }
        self.used = {
            access: [n for n, axis in enumerate(axes) if any(axis.var in e.vars for e in access.op.exprs)]
            for access in nest.accesses
        }
        reads = stir.block_buffers(nest.block, "reads")
        self.reads = {read: reads.index(read.op.buffer) for read in nest.inputs if read.op.buffer in reads}

    def choose(self, name: str, default: int, options: Iterable[int]) -> int:
        return default if self.copy else self.scheduler.choose(name, default, options)

    def _vector_cost(self, dim: Dim) -> float:
        nest, lanes = self.nest, self.nest.lanes
        scattered = sum(
            nest.footprint(a) * (1 + a.writes) for a in nest.accesses if dim.strides[a] not in (0, 1)
        )
        extra = lanes * scattered / max(count(nest.loops), 1) + dim.carries * lanes / max(
            size_of(self.steps), 1
        )
        return (1 + extra) * -(-dim.size // lanes) / max(dim.size, 1)

    def _register_tile(self) -> dict[Dim, int]:
        nest, vector, room = self.nest, self.vector, self.scheduler.target.vector_registers - 2
        needed, pair = -(-vector.size // nest.lanes), None if self.steps else transposed_pair(nest)
        turns = pair is not None and pair[1] is vector
        is_small = (
            not turns
            and all(d.static for d in nest.dims)
            and needed * size_of(self.free) <= room * vector.size
        )
        usual = needed if is_small and not vector.carries else 1 if turns else min(needed, 2)
        vectors = self.choose("vectors", usual, (n for n in (1, 2, 3, 4, 6, 8) if n <= min(needed, room)))
        tile, room = {vector: vectors * nest.lanes}, room // vectors
        sharing = [d for d in self.free if any(vector.strides[a] and not d.strides[a] for a in nest.inputs)]
        for dim in (dim for dim in reversed(self.free) if dim is not vector):
            usual = dim.size if is_small else nest.lanes if pair and turns and dim is pair[0] else 1
            usual = min(4, room) if self.steps and not is_small and sharing[-1:] == [dim] else usual
            heights = (n for n in _HEIGHTS if n <= min(room, dim.size))
            tile[dim] = self.choose(f"height{self.free.index(dim)}", max(min(usual, dim.size), 1), heights)
            room = max(room // tile[dim], 1)
        return tile

    def _split_free(self, tile: dict[Dim, int]) -> tuple[list[LoopRV], list[LoopRV], dict[Dim, LoopRV]]:
        """The loops over tasks, over the tiles of a task, and inside a tile."""
        scheduler, tasks, tiles, inner = self.scheduler, list[LoopRV](), list[LoopRV](), dict[Dim, LoopRV]()
        results = min(_TASK_RESULTS, size_of(self.free) // (4 * scheduler.cores))
        room = results // math.prod(min(tile[dim], dim.size) or 1 for dim in self.free)
        for dim in reversed(self.free):
            outer = [self.nest[dim]]
            if tile[dim] > 1:
                outer, inner[dim] = scheduler.tile(self.nest[dim], tile[dim])
            if outer and self.nest.under is None:
                total = max(scheduler.size(outer[0]), 1)
                size = self.choose(
                    f"tiles{self.free.index(dim)}", even_tile(total, min(room, total)), tile_sizes(total)
                )
                own, *outer = scheduler.tile(outer[0], size) if size > 1 else (outer,)
                tasks, room = own + tasks, room // size
            tiles = outer + tiles
        if tiles:
            tiles.insert(0, tiles.pop(self.choose("first_tiles", 0, range(len(tiles)))))
        return tasks, tiles, inner

    def _split_steps(
        self, tile: dict[Dim, int], inner: dict[Dim, LoopRV]
    ) -> tuple[list[LoopRV], list[LoopRV]]:
        """The loops over passes, and over the steps of one."""
        scheduler, steps, passes = self.scheduler, list[LoopRV](), list[LoopRV]()
        for dim in self.steps:
            outer = [self.nest[dim]]
            if dim is self.vector:
                outer, inner[dim] = scheduler.tile(outer[0], tile[dim])
            steps += outer
        if steps and self.regroups and not self.vector.carries and self.steps[0].static:
            total = self.steps[0].size
            depths = (n for n in tile_sizes(max(total, 1)) if n * size_of(self.steps[1:]) >= 32)
            passes, steps[0] = scheduler.tile(steps[0], self.choose("depth", total, depths))
        if steps and (unrolled := self.choose("unrolled_steps", 1, (2, 4, 8))) > 1:
            outer, last = scheduler.tile(steps.pop(), unrolled)
            steps += [*outer, last]
            scheduler.unroll(last)
        return passes, steps

    def run(self) -> None:
        scheduler, sch, nest, block = self.scheduler, self.sch, self.nest, self.nest.handle
        tile = self._register_tile()
        tasks, tiles, inner = self._split_free(tile)
        passes, steps = self._split_steps(tile, inner)
        lane = inner.pop(self.vector)
        rows = [inner[dim] for dim in self.free if dim in inner]
        scheduler.reorder(*tasks, *passes, *tiles, *steps, *rows, lane)
        if tasks and self.choose("parallel", int(nest.cycles >= PARALLEL_CYCLES), (1,)):
            tasks = scheduler.share(tasks)
        self.homes += [*tasks[-1:], *dict.fromkeys([*passes, *tiles[:1], *tiles[-1:]])]
        outside = [nest.under, *tasks, *([] if passes else tiles)][-1]
        if self.vector.carries:
            block = self._gather_lanes(lane, outside)
        elif self.steps and self.regroups:
            scheduler.tries(self._cache_results, outside, [nest.under, *tasks][-1])
        if self.steps and not self.vector.carries:
            for read in (read for read in self.reads if is_reused(nest, read)):
                scheduler.tries(self._pack, read, [*[*tasks, *passes][-1:], *tiles[:1]])
        if self.steps and scheduler.op(block).init is not None:
            first = [*passes, *steps, *rows, lane][0]
            scheduler.tries(
                lambda: tile_block(scheduler, sch.decompose_reduction(block, first), outside, [], copy=True)
            )
        scheduler.unroll(*rows)
        scheduler.vectorize(lane, nest.lanes)

    def _gather_lanes(self, lane: LoopRV, outside: LoopRV | None) -> SBlockRV:
        """Give each lane a partial result. Returns the block that makes those."""
        scheduler, block = self.scheduler, self.nest.handle
        partial = self.sch.rfactor(lane, -1)
        if outside is not None and outside is not self.nest.under:
            self.sch.reverse_compute_at(block, outside)
        total = scheduler.nest(block, outside)
        scheduler.reorder(*(total[dim] for dim in sorted(total.dims, key=lambda dim: dim.carries)))
        for dim in (dim for dim in total.dims if dim.carries):
            scheduler.reduce_across_lanes(total[dim])
        return partial

    def _layout(self, access: Access) -> Any:
        """The axes of an access in the order of the tile's loops, with the vector last."""
        is_broadcast = not self.vector.strides[access]
        order = [*self.steps, *self.free] if is_broadcast else [*self.free, *self.steps, self.vector]
        rank = {self.axis.get(dim): n for n, dim in enumerate(order)}
        used = sorted(self.used[access], key=lambda axis: rank.get(axis, -1))
        return lambda *axes: [axes[n] for n in used]

    def _cache_results(self, tile: LoopRV | None, task: LoopRV | None) -> None:
        (write,) = self.nest.writes
        home = [None, tile, task][
            self.choose("results", 1 if self.vector.strides[write] == 1 else 2, (0, 1, 2))
        ]
        if home is not None:
            copy = self.sch.reindex_cache_write(self.nest.handle, 0, "local", self._layout(write))
            if home is not self.nest.under:
                self.sch.reverse_compute_at(copy, home)
            tile_block(self.scheduler, copy, home, [], copy=True)

    def _pack(self, read: Access, homes: Sequence[LoopRV]) -> None:
        number, needed = self.reads[read], self.vector.strides[read] not in (0, 1)
        if level := self.choose(f"pack{number}", int(needed and bool(homes)), range(len(homes) + 1)):
            copy = self.sch.reindex_cache_read(self.nest.handle, number, "local", self._layout(read))
            self.sch.compute_at(copy, homes[level - 1])
            tile_block(self.scheduler, copy, homes[level - 1], [], copy=True)


def tile_block(
    scheduler: CPUScheduler, block: SBlockRV, under: LoopRV | None, homes: list[LoopRV], copy: bool = False
) -> None:
    """`homes` receives the loops at which other stages may be computed."""
    nest, found = untangled(scheduler, block, under), list[LoopRV]()
    if nest.dims and nest.writes and not find(nest.block, tirx.ForOp):
        if scheduler.tries(lambda: _Tiler(scheduler, nest, found, copy).run()):
            homes += found


def _place(scheduler: CPUScheduler, block: SBlockRV, homes: list[LoopRV]) -> LoopRV | None:
    """Move a stage under a loop that is around all its consumers, unless that repeats much of its work."""
    sch, before = scheduler.sch, instances(scheduler, block)
    consumers = [scheduler.op(consumer) for consumer in sch.get_consumers(block)]
    around = [home for home in homes if consumers and all(map(sch.get(home).is_ancestor, consumers))]

    def move(home: LoopRV) -> None:
        sch.compute_at(block, home)
        scheduler.require(instances(scheduler, block) <= before * _MOST_REPEATED)

    level = scheduler.choose("level", min(len(around), 1), range(len(around) + 1))
    return next((home for home in around[:level][::-1] if scheduler.tries(move, home)), None)


def tile_stages(scheduler: CPUScheduler, stages: list[SBlockRV]) -> None:
    homes: list[LoopRV] = []
    for block in scheduler.each(
        [b for b in scheduler.each(stages[::-1]) if not inline_by_choice(scheduler, b)]
    ):
        tile_block(scheduler, block, _place(scheduler, block, homes), homes)
