"""A space for any function on a CPU: each stage is inlined or placed, and then tiled on three levels.

    parallel tasks; passes over the reduction; tiles of a task; steps of a pass; the tile in registers

It knows no operator. Its defaults are only where a search starts.
"""

from __future__ import annotations

import math
from collections.abc import Callable, Iterable, Sequence

from xtir.dialects import stir, tirx
from xtir.dialects.index import Expr
from xtir.dialects.index.integers import ceil_div
from xtir.dialects.kernels.rewriting import find
from xtir.dialects.sched.handles import LoopRV, SBlockRV
from xtir.passes.analysis.accesses import Access, variables_in
from xtir.schedule.dlight.cpu.scheduler import PARALLEL_CYCLES, CPUScheduler, even_tile
from xtir.schedule.dlight.scheduler import Nest, Scheduler
from xtir.schedule.dlight.stages import Temporary, in_memory_order, instances, transposed_pair, untangled
from xtir.schedule.dlight.strides import Dim, are_static, count, size_of

_TASK_RESULTS = 1 << 14
_MOST_REPEATED = 2.5
_REUSE = 4
"""An input is worth a copy only if each element is used so many times."""
_HEIGHTS = (1, 2, 3, 4, 5, 6, 7, 8, 10, 12, 14, 16)


def inline_by_choice(scheduler: Scheduler, block: SBlockRV) -> bool:
    """By default, if no element is then computed twice."""
    op = scheduler.op(block)
    result = Temporary.of(op)
    if result is None or op.init is not None:
        return False
    return scheduler.decide("inline", not result.is_reused) and scheduler.tries(
        scheduler.sch.compute_inline, block
    )


def is_reused(nest: Nest, read: Access) -> bool:
    return nest.footprint(read) * _REUSE <= count(nest.loops)


def tile_sizes(total: int) -> set[int]:
    return {total, *(even_tile(total, 1 << n) for n in range(total.bit_length()))}


class _Tiler:
    """Tiles the loops that one block has to itself. A `copy` has no knobs."""

    def __init__(self, scheduler: CPUScheduler, nest: Nest, homes: list[LoopRV], copy: bool) -> None:
        self.scheduler = scheduler
        self.sch = scheduler.sch
        self.nest = nest
        self.homes = homes
        self.copy = copy
        self.free = in_memory_order(nest, nest.free)
        self.steps = nest.steps
        self.regroups = nest.facts.updates is not None and len(nest.writes) == 1
        options = list(self.free)
        if self.regroups:
            options += self.steps
        options.reverse()
        options.sort(key=self._vector_cost)
        scheduler.require(bool(options))
        self.vector = options[self.choose("vector", 0, range(min(len(options), 3)))]
        reads = stir.block_buffers(nest.block, "reads")
        self.reads = {read: reads.index(read.op.buffer) for read in nest.inputs if read.op.buffer in reads}

    def choose(self, name: str, default: int, options: Iterable[int]) -> int:
        return default if self.copy else self.scheduler.choose(name, default, options)

    def _vector_cost(self, dim: Dim) -> float:
        nest = self.nest
        scattered = 0
        for access in nest.accesses:
            if dim.strides[access] not in (0, 1):
                scattered += nest.footprint(access) * (2 if access.writes else 1)
        extra = nest.lanes * scattered / max(count(nest.loops), 1)
        if dim.carries:
            extra += nest.lanes / max(size_of(self.steps), 1)
        return (1 + extra) * ceil_div(dim.size, nest.lanes) / max(dim.size, 1)

    def _turned_dim(self) -> Dim | None:
        """The loop along which the input runs, if the block transposes it into the vectors."""
        pair = transposed_pair(self.nest)
        if self.steps or pair is None or pair[1] is not self.vector:
            return None
        return pair[0]

    def _usual_heights(self, is_small: bool, room: int) -> dict[Dim, int]:
        if is_small:
            return {dim: dim.size for dim in self.free}
        turned = self._turned_dim()
        if turned is not None:
            return {turned: self.nest.lanes}
        vectors = [read for read in self.nest.inputs if self.vector.strides[read]]
        sharing = [dim for dim in self.free if not all(dim.strides[read] for read in vectors)]
        if self.steps and sharing:
            return {sharing[-1]: min(4, room)}
        return {}

    def _register_tile(self) -> dict[Dim, int]:
        nest = self.nest
        vector = self.vector
        room = self.scheduler.target.vector_registers - 2
        needed = ceil_div(vector.size, nest.lanes)
        turns = self._turned_dim() is not None
        is_small = not turns and are_static(nest.dims) and needed * size_of(self.free) <= room * vector.size
        if turns:
            usual = 1
        elif is_small and not vector.carries:
            usual = needed
        else:
            usual = min(needed, 2)
        vectors = self.choose("vectors", usual, (n for n in (1, 2, 3, 4, 6, 8) if n <= min(needed, room)))
        tile = {vector: vectors * nest.lanes}
        room //= vectors
        for number, dim in reversed(list(enumerate(self.free))):
            if dim is vector:
                continue
            usual = self._usual_heights(is_small, room).get(dim, 1)
            heights = (n for n in _HEIGHTS if n <= min(room, dim.size))
            tile[dim] = self.choose(f"height{number}", max(min(usual, dim.size), 1), heights)
            room = max(room // tile[dim], 1)
        return tile

    def _split_free(self, tile: dict[Dim, int]) -> tuple[list[LoopRV], list[LoopRV], dict[Dim, LoopRV]]:
        """The loops over tasks, over the tiles of a task, and inside a tile."""
        scheduler = self.scheduler
        tasks: list[LoopRV] = []
        tiles: list[LoopRV] = []
        inner: dict[Dim, LoopRV] = {}
        results = min(_TASK_RESULTS, size_of(self.free) // (4 * scheduler.cores))
        room = results // math.prod(min(tile[dim], dim.size) or 1 for dim in self.free)
        for number, dim in reversed(list(enumerate(self.free))):
            outer = [self.nest[dim]]
            if tile[dim] > 1:
                outer, inner[dim] = scheduler.tile(self.nest[dim], tile[dim])
            if not outer or self.nest.under is not None:
                tiles = outer + tiles
                continue
            total = max(scheduler.size(outer[0]), 1)
            size = self.choose(f"tiles{number}", even_tile(total, min(room, total)), tile_sizes(total))
            if size > 1:
                outer, of_one_task = scheduler.tile(outer[0], size)
                tiles.insert(0, of_one_task)
            tasks = outer + tasks
            room //= size
        if tiles:
            tiles.insert(0, tiles.pop(self.choose("first_tiles", 0, range(len(tiles)))))
        return tasks, tiles, inner

    def _split_steps(
        self, tile: dict[Dim, int], inner: dict[Dim, LoopRV]
    ) -> tuple[list[LoopRV], list[LoopRV]]:
        """The loops over passes, and over the steps of one."""
        scheduler = self.scheduler
        steps: list[LoopRV] = []
        passes: list[LoopRV] = []
        for dim in self.steps:
            outer = [self.nest[dim]]
            if dim is self.vector:
                outer, inner[dim] = scheduler.tile(outer[0], tile[dim])
            steps += outer
        if not steps:
            return passes, steps
        if self.regroups and not self.vector.carries and self.steps[0].static:
            total = self.steps[0].size
            depths = (n for n in tile_sizes(max(total, 1)) if n * size_of(self.steps[1:]) >= 32)
            passes, steps[0] = scheduler.tile(steps[0], self.choose("depth", total, depths))
        unrolled = self.choose("unrolled_steps", 1, (2, 4, 8))
        if unrolled > 1:
            outer, last = scheduler.tile(steps.pop(), unrolled)
            steps += [*outer, last]
            scheduler.unroll(last)
        return passes, steps

    def _split_init(self, block: SBlockRV, first_step: LoopRV, under: LoopRV | None) -> None:
        tile_block(self.scheduler, self.sch.decompose_reduction(block, first_step), under, [], copy=True)

    def run(self) -> None:
        scheduler = self.scheduler
        nest = self.nest
        block = nest.handle
        tile = self._register_tile()
        tasks, tiles, inner = self._split_free(tile)
        passes, steps = self._split_steps(tile, inner)
        lane = inner.pop(self.vector)
        rows = [inner[dim] for dim in self.free if dim in inner]
        scheduler.reorder(*tasks, *passes, *tiles, *steps, *rows, lane)
        if tasks and self.choose("parallel", int(nest.cycles >= PARALLEL_CYCLES), (1,)):
            tasks = scheduler.share(tasks)
        self.homes += [*tasks[-1:], *dict.fromkeys([*passes, *tiles[:1], *tiles[-1:]])]
        task = [nest.under, *tasks][-1]
        around_steps = task if passes else [task, *tiles][-1]
        if self.vector.carries:
            block = self._gather_lanes(lane, around_steps)
        elif self.steps:
            if self.regroups:
                scheduler.tries(self._cache_results, around_steps, task)
            places = [*tasks, *passes][-1:] + tiles[:1]
            for read in self.reads:
                if is_reused(nest, read):
                    scheduler.tries(self._pack, read, places)
        if self.steps and scheduler.op(block).init is not None:
            scheduler.tries(self._split_init, block, [*passes, *steps, *rows, lane][0], around_steps)
        scheduler.unroll(*rows)
        scheduler.vectorize(lane, nest.lanes)

    def _gather_lanes(self, lane: LoopRV, outside: LoopRV | None) -> SBlockRV:
        """Give each lane a partial result. Returns the block that makes those."""
        scheduler = self.scheduler
        block = self.nest.handle
        partial = self.sch.rfactor(lane, -1)
        if outside is not None and outside is not self.nest.under:
            self.sch.reverse_compute_at(block, outside)
        total = scheduler.nest(block, outside)
        scheduler.reorder(*total.loops_of([*total.free, *total.steps]))
        for dim in total.steps:
            scheduler.reduce_across_lanes(total[dim])
        return partial

    def _layout(self, access: Access) -> Callable[..., list[Expr]]:
        """The axes of an access in the order of the tile's loops, with the vector last."""
        axes = self.nest.block.axes
        if self.vector.strides[access]:
            order = [*self.free, *self.steps, self.vector]
        else:
            order = [*self.steps, *self.free]
        rank: dict[int, int] = {}
        for place, dim in enumerate(order):
            moved = [number for number, axis in enumerate(axes) if dim.loop.var in axis.binding.vars]
            if moved:
                rank[moved[-1]] = place
        used = [number for number, axis in enumerate(axes) if axis.var in variables_in(access.op.exprs)]
        used.sort(key=lambda number: rank.get(number, -1))
        return lambda *indices: [indices[number] for number in used]

    def _cache_results(self, tile: LoopRV | None, task: LoopRV | None) -> None:
        (write,) = self.nest.writes
        homes = [None, tile, task]
        usual = 1 if self.vector.strides[write] == 1 else 2
        home = homes[self.choose("results", usual, range(len(homes)))]
        if home is None:
            return
        copy = self.sch.reindex_cache_write(self.nest.handle, 0, "local", self._layout(write))
        if home is not self.nest.under:
            self.sch.reverse_compute_at(copy, home)
        tile_block(self.scheduler, copy, home, [], copy=True)

    def _pack(self, read: Access, homes: Sequence[LoopRV]) -> None:
        number = self.reads[read]
        usual = 1 if homes and self.vector.strides[read] not in (0, 1) else 0
        level = self.choose(f"pack{number}", usual, range(len(homes) + 1))
        if level:
            copy = self.sch.reindex_cache_read(self.nest.handle, number, "local", self._layout(read))
            self.sch.compute_at(copy, homes[level - 1])
            tile_block(self.scheduler, copy, homes[level - 1], [], copy=True)


def not_inlined(scheduler: Scheduler, stages: list[SBlockRV]) -> list[SBlockRV]:
    """Decide for each stage, and return those that are left, from the last to the first."""
    return [block for block in scheduler.each(reversed(stages)) if not inline_by_choice(scheduler, block)]


def tile_block(
    scheduler: CPUScheduler, block: SBlockRV, under: LoopRV | None, homes: list[LoopRV], copy: bool = False
) -> None:
    """`homes` receives the loops at which other stages may be computed."""
    nest = untangled(scheduler, block, under)
    if not nest.dims or not nest.writes or find(nest.block, tirx.ForOp):
        return
    found: list[LoopRV] = []
    if scheduler.tries(lambda: _Tiler(scheduler, nest, found, copy).run()):
        homes += found


def _place(scheduler: CPUScheduler, block: SBlockRV, homes: list[LoopRV]) -> LoopRV | None:
    """Move a stage under a loop that is around all its consumers, unless that repeats much of its work."""
    sch = scheduler.sch
    before = instances(scheduler, block)
    consumers = [scheduler.op(consumer) for consumer in sch.get_consumers(block)]
    around = [home for home in homes if consumers and all(map(sch.op_of(home).is_ancestor, consumers))]

    def move(home: LoopRV) -> None:
        sch.compute_at(block, home)
        scheduler.require(instances(scheduler, block) <= before * _MOST_REPEATED)

    level = scheduler.choose("level", min(len(around), 1), range(len(around) + 1))
    for home in reversed(around[:level]):
        if scheduler.tries(move, home):
            return home
    return None


def tile_stages(scheduler: CPUScheduler, stages: list[SBlockRV]) -> None:
    homes: list[LoopRV] = []
    for block in scheduler.each(not_inlined(scheduler, stages)):
        tile_block(scheduler, block, _place(scheduler, block, homes), homes)
