"""Kernels for reductions and the stages around them. A group of threads takes a row through all stages."""

from __future__ import annotations

from xdsl.ir import SSAValue

from xtir.dialects.sched.handles import LoopRV, SBlockRV
from xtir.passes.analysis.accesses import Access
from xtir.schedule.dlight.choices import live
from xtir.schedule.dlight.gpu.decoding import Weights, decode_in_registers
from xtir.schedule.dlight.gpu.product import LOW_BATCH
from xtir.schedule.dlight.gpu.row_layouts import PART, SHORTEST_SHARED, choose_layout, lanes_if_aligned
from xtir.schedule.dlight.gpu.scheduler import GPUScheduler, fusable, main_input, ordered_steps
from xtir.schedule.dlight.scheduler import Nest
from xtir.schedule.dlight.stages import feeding_stages, in_memory_order, instances
from xtir.schedule.dlight.strides import Dim, Walk, are_static, count, size_of

_MOST_REPEATED = 1.05
_FEW_ROWS = 64
_LONG_ROW = 1 << 15


def split_long_row(scheduler: GPUScheduler, block: SBlockRV, parts: list[SBlockRV]) -> None:
    """A few long rows cannot fill a GPU, so their parts are reduced first, by a block put in `parts`."""
    nest = scheduler.nest(block)
    steps = ordered_steps(nest)
    is_long = size_of(steps) >= _LONG_ROW or (not nest.free and not are_static(steps))
    scheduler.require(is_long and size_of(nest.free) < _FEW_ROWS and nest.facts.updates is not None)
    scheduler.reorder(*nest.loops_of([*nest.free, *steps]))
    if fusable(steps) == steps:
        loop = scheduler.fuse(nest.loops_of(steps))
        length = PART
    else:
        loop = nest[steps[0]]
        length = max(PART // size_of(steps[1:]), 1)
    pieces, _ = scheduler.sch.split(loop, [None, length])
    parts.append(scheduler.sch.rfactor(pieces, -1))


class _Group:
    def __init__(
        self,
        scheduler: GPUScheduler,
        last: SBlockRV,
        candidates: list[SBlockRV],
        cooperate: bool,
        bucket: int,
    ) -> None:
        self.scheduler = scheduler
        self.sch = scheduler.sch
        self.last = last
        self.bucket = bucket
        self.feeding = feeding_stages(scheduler, last, candidates)
        own = Walk.over_axes(scheduler.op(last))
        # The steps of a scatter write different elements, so threads cannot combine them.
        scheduler.require(not any(write.loaded(write.indices) for write in own.facts.writes))
        self.anchor = own
        """The reduction that decides the layout."""
        if not own.steps:
            reducing = [walk for _, walk in self.feeding if walk.steps]
            scheduler.require(bool(reducing))
            self.anchor = max(reducing, key=lambda walk: count(walk.loops))
        weights = Weights.of(self.anchor)
        if cooperate and bucket == 1 and weights is not None and weights.batch:
            self.bucket = min(size_of(weights.batch), LOW_BATCH)
        self.layout = choose_layout(scheduler, self.anchor, self.bucket, cooperate)
        if self.layout.along_rows and not ordered_steps(self.anchor)[-1].static:
            self.layout.lanes = lanes_if_aligned([own, *(walk for _, walk in self.feeding)])
        if self.layout.threads == 1 and self.anchor is own and own.facts.updates and len(own.writes) == 1:
            if scheduler.tries(self.sch.cache_write, last, 0, "local"):  # the sum stays in a register
                self.last = self.sch.get_consumers(last)[0]
                self.feeding = feeding_stages(scheduler, self.last, [*candidates, last])

    def _row_dims(self, nest: Nest) -> list[Dim]:
        """The loops of the last stage whose iterations need different parts of all the others."""
        outputs = {write.buffer for _, walk in self.feeding for write in walk.writes}
        reads = [read for read in nest.inputs if read.buffer in outputs]
        return [dim for dim in in_memory_order(nest, nest.free) if all(dim.strides[read] for read in reads)]

    def _batch(self, rows: list[Dim]) -> Dim | None:
        """The loop of the last stage along which the anchor uses its largest input again."""
        if self.bucket == 1:
            return None
        main = main_input(self.anchor)
        # The anchor may be from an earlier version of the function, whose sizes are other variables.
        extents = {str(dim.loop.extent) for dim in self.anchor.free if not dim.strides[main]}
        return next((dim for dim in rows[:-1] if str(dim.loop.extent) in extents), None)

    def _inline_long_rows(self) -> None:
        """A row that no registers can hold is better computed again."""
        scheduler = self.scheduler
        kept: list[SBlockRV] = []
        for block, walk in self.feeding:
            is_long = not self.layout.in_registers and count(walk.loops) >= count(self.anchor.loops)
            if not (is_long and scheduler.tries(self.sch.compute_inline, block)):
                kept.append(block)
        self.feeding = [(block, Walk.over_axes(scheduler.op(block))) for block in kept]

    def open(self) -> LoopRV:
        """Bind the rows, and return the loop under which one group of threads works."""
        scheduler = self.scheduler
        sch = self.sch
        layout = self.layout
        self._inline_long_rows()
        nest = scheduler.nest(self.last)
        rows = self._row_dims(nest)
        inner = nest.loops_of(dim for dim in nest.dims if dim not in rows)
        grid: list[LoopRV] = []
        batch = self._batch(rows)
        if batch is not None:
            rows.remove(batch)
            grid, tile = scheduler.tile(nest[batch], self.bucket)
            inner.insert(0, tile)
        loops = nest.loops_of(rows)
        scheduler.reorder(*grid, *loops, *inner)
        if not rows:
            layout.rows = 1
            loops = [sch.add_unit_loop([*sch.get_loops(self.last), self.last][0])]
        takes_columns = not inner or (layout.decodes and all(dim in (*rows, batch) for dim in nest.free))
        if not takes_columns or not rows or not rows[-1].static or rows[-1].size % layout.columns:
            layout.columns = 1
        factors = [None, live(layout.rows)]
        if layout.columns > 1:
            factors.append(layout.columns)
        first_fused = len(rows) - len(fusable(rows))  # only the number of a block is divided by a symbol
        blocks, home, *columns = sch.split(scheduler.fuse(loops[first_fused:]), factors)
        if columns:
            scheduler.reorder(*inner, *columns)
        scheduler.bind_grid([*grid, scheduler.fuse([*loops[:first_fused], blocks])])
        sch.bind(home, layout.row_axis)
        return home

    def gather(self, home: LoopRV, before: int) -> list[SBlockRV]:
        """Move the stages under `home`, unless that repeats their work."""
        scheduler = self.scheduler
        padding = instances(scheduler, self.last) / max(before, 1)

        def move(block: SBlockRV) -> None:
            earlier = instances(scheduler, block)
            scheduler.sch.compute_at(block, home)
            scheduler.require(instances(scheduler, block) <= earlier * padding * _MOST_REPEATED)

        return [block for block, _ in self.feeding if scheduler.tries(move, block)]

    def _cache_row(
        self, readers: list[tuple[SBlockRV, Access]], home: LoopRV, caches: list[SBlockRV]
    ) -> None:
        scheduler = self.scheduler
        first, read = readers[0]
        cache = self.sch.cache_read(
            first, scheduler.read_index(read), "local", [block for block, _ in readers]
        )
        self.sch.compute_at(cache, home)
        dims = scheduler.nest(cache, home).dims
        scheduler.require(are_static(dims) and size_of(dims) == size_of(self.anchor.steps))
        caches.append(cache)

    def keep_rows(self, home: LoopRV, members: list[SBlockRV]) -> list[SBlockRV]:
        """Load once, into registers, each input that several stages run along."""
        nests = [self.scheduler.nest(block, home) for block in members]
        written = {write.buffer for nest in nests for write in nest.writes}
        readers: dict[SSAValue, list[tuple[SBlockRV, Access]]] = {}
        for nest in nests:
            reads = {
                read.buffer: read
                for read in nest.inputs
                if read.buffer not in written and nest.footprint(read) > 1
            }
            for buffer, read in reads.items():
                readers.setdefault(buffer, []).append((nest.handle, read))
        caches: list[SBlockRV] = []
        for sharers in readers.values():
            if len(sharers) > 1:
                self.scheduler.tries(self._cache_row, sharers, home, caches)
        return caches

    def _own_tile(self, nest: Nest) -> list[Dim]:
        """The short loops over the results that one thread has."""
        longest = max(self.layout.columns, self.bucket)
        if not nest.steps and longest == 1:
            return []
        return [dim for dim in nest.free if dim.static and dim.size <= longest]

    def _share(self, nest: Nest, shared: list[Dim], tile: list[Dim], loads_vectors: bool) -> None:
        scheduler = self.scheduler
        layout = self.layout
        is_symbolic = not shared[-1].static
        lanes = layout.lanes if is_symbolic or size_of(shared) % layout.lanes == 0 else 1
        rounds, vector = scheduler.share_out(nest.loops_of(shared), {layout.step_axis: layout.threads}, lanes)
        if lanes > 1:
            scheduler.reorder(*nest.loops_of(tile), vector)
        if is_symbolic and lanes > 1:
            scheduler.only_if_aligned(vector)
        else:
            scheduler.unroll_short(rounds)
        if lanes == 1:
            return
        if not nest.steps:
            scheduler.vectorize(vector)
        elif loads_vectors and len(nest.writes) == 1:
            scheduler.reduce_across_lanes(vector)
        else:
            scheduler.unroll(vector)

    def spread(self, block: SBlockRV, home: LoopRV, loads_vectors: bool) -> None:
        """Deal the loops that a stage has for one row out to the threads of its group."""
        scheduler = self.scheduler
        nest = scheduler.nest(block, home)
        if not nest.dims:
            return
        steps = ordered_steps(nest)
        tile = self._own_tile(nest)
        shared = fusable(steps or [dim for dim in in_memory_order(nest, nest.dims) if dim not in tile])
        others = [dim for dim in nest.dims if dim not in (*tile, *shared)]
        scheduler.reorder(*nest.loops_of([*others, *shared, *tile]))
        layout = self.layout
        if layout.decodes and layout.threads > 1 and Weights.of(Walk.over_axes(nest.block)) is not None:
            threads = {layout.step_axis: layout.threads}
            _, run = scheduler.share_out(nest.loops_of(shared), threads, layout.lanes)
            decode_in_registers(scheduler, nest, run, tile, layout.along_rows)
            return
        if shared and layout.threads > 1:
            self._share(nest, shared, tile, loads_vectors)
        elif steps and steps[-1].static and steps[-1].size <= SHORTEST_SHARED:
            scheduler.unroll(nest[steps[-1]])
        for dim in tile:
            if dim is tile[-1] and dim.size == layout.columns:
                scheduler.vectorize(nest[dim])
            else:
                scheduler.unroll(nest[dim])


def schedule_rows(
    scheduler: GPUScheduler, last: SBlockRV, candidates: list[SBlockRV], cooperate: bool, bucket: int
) -> None:
    """One kernel for `last` and those of `candidates` that can join it, of which one must be a reduction.

    Without `cooperate`, a row has one thread. With a `bucket`, a group takes that many rows which share the
    largest input, as those of a small batch do.
    """
    group = _Group(scheduler, last, candidates, cooperate, bucket)
    before = instances(scheduler, group.last)
    home = group.open()
    members = [*reversed(group.gather(home, before)), group.last]
    scheduler.require(any(scheduler.nest(block, home).steps for block in members))
    scheduler.require(group.last is last or last in members)
    caches = group.keep_rows(home, members) if group.layout.in_registers else []
    for block in (*caches, *members):
        scheduler.tries(group.spread, block, home, not caches)
