"""Kernels for reductions and the stages around them. A group of threads takes a row through all stages."""

from __future__ import annotations

from dataclasses import dataclass

from xdsl.ir import SSAValue

from xtir.dialects.core import buffers
from xtir.dialects.index.integers import alignment_of, power_of_two
from xtir.dialects.sched.handles import LoopRV, SBlockRV
from xtir.dialects.tirx.intrinsics import WARP_SIZE
from xtir.passes.analysis.accesses import Access
from xtir.schedule.dlight.analysis import has_window
from xtir.schedule.dlight.choices import live
from xtir.schedule.dlight.gpu.scheduler import (
    MULTIPROCESSORS,
    VECTOR_BYTES,
    GPUScheduler,
    fusable,
    powers_of_two,
    step_along,
)
from xtir.schedule.dlight.scheduler import Nest
from xtir.schedule.dlight.stages import feeding_stages, in_memory_order, instances
from xtir.schedule.dlight.strides import Dim, Walk, are_static, count, size_of

_FULL = MULTIPROCESSORS * 1024
"""The threads that keep a GPU busy."""
_SHORTEST_SHARED = 16
_ROUNDS = 4
_MOST_ROUNDS_IN_REGISTERS = 8
_MOST_REPEATED = 1.05
_FEW_ROWS = 64
_LONG_ROW = 1 << 15
_PART = 1 << 13


def _main_input(walk: Walk) -> Access:
    return max(walk.inputs or walk.accesses, key=walk.footprint)


def _steps(walk: Walk) -> list[Dim]:
    """The reduction's loops, in the order of its largest input."""
    main = _main_input(walk)
    return sorted(walk.steps, key=lambda dim: -step_along(walk, main, dim))


@dataclass
class RowLayout:
    """`threads` share the steps of a row, `lanes` at a time, and a block has `rows` such groups."""

    threads: int = 1
    lanes: int = 1
    rows: int = 1
    along_rows: bool = False
    """Neighbouring threads take neighbouring steps, and not neighbouring rows."""
    columns: int = 1
    """How many neighbouring rows one thread takes as a vector."""
    in_registers: bool = False

    @property
    def row_axis(self) -> str:
        return "threadIdx.y" if self.along_rows else "threadIdx.x"

    @property
    def step_axis(self) -> str:
        return "threadIdx.x" if self.along_rows else "threadIdx.y"


def _widest_vector(walk: Walk) -> int:
    return VECTOR_BYTES // max(
        buffers.dtype_of(access.buffer).bytes for access in walk.inputs or walk.accesses
    )


def _one_thread_a_row(scheduler: GPUScheduler, rows: int) -> RowLayout:
    usual = min(scheduler.usual_threads, max(power_of_two(rows), min(WARP_SIZE, scheduler.most_threads)))
    return RowLayout(rows=scheduler.factor("rows", usual, powers_of_two(WARP_SIZE, scheduler.most_threads)))


def _threads_along_rows(scheduler: GPUScheduler, walk: Walk, rows: int) -> RowLayout:
    steps = _steps(walk)
    length = size_of(steps)
    lanes = 1
    if steps[-1].static:
        lanes = min(_widest_vector(walk), alignment_of(steps[-1].size))
    vectors = length / lanes
    threads = max(power_of_two(vectors / _ROUNDS), min(power_of_two(vectors), WARP_SIZE))
    if len(walk.inputs) > 1 and rows * WARP_SIZE >= _FULL:
        threads = min(threads, WARP_SIZE)  # a product keeps nothing, and so needs no barrier
    if rows * threads < _FULL:
        threads = max(threads, power_of_two(min(vectors, _FULL / max(rows, 1))))
    if rows >= MULTIPROCESSORS and length <= _PART:
        threads = min(threads, scheduler.usual_threads)
    threads = min(threads, scheduler.most_threads)
    threads = scheduler.choose("threads", threads, powers_of_two(2, min(vectors, scheduler.most_threads)))
    together = min(max(scheduler.usual_threads // 2 // threads, 1), power_of_two(rows))
    together = scheduler.factor(
        "rows", together, powers_of_two(1, min(rows, scheduler.most_threads // threads))
    )
    fits = are_static(steps) and length <= threads * lanes * _MOST_ROUNDS_IN_REGISTERS
    in_registers = fits and scheduler.decide("in_registers", True)
    return RowLayout(threads, lanes, together, along_rows=True, in_registers=in_registers)


def _threads_across_rows(scheduler: GPUScheduler, walk: Walk, rows: int) -> RowLayout:
    main = _main_input(walk)
    length = size_of(walk.steps)
    contiguous = [dim for dim in walk.free if dim.strides[main] == 1 and dim.static]
    columns = 1
    if contiguous:
        columns = min(
            _widest_vector(walk), alignment_of(contiguous[0].size), power_of_two(rows / 8 / MULTIPROCESSORS)
        )
    # A narrow block still reads whole sectors, and leaves enough blocks for all the multiprocessors.
    together = min(
        WARP_SIZE, max(power_of_two(rows / columns / MULTIPROCESSORS), 8), power_of_two(2 * rows - 1)
    )
    together = scheduler.choose("rows", together, powers_of_two(4, min(rows, 2 * WARP_SIZE)))
    threads = min(
        min(2 * scheduler.usual_threads, scheduler.most_threads) // together, power_of_two(length / 2)
    )
    threads = scheduler.choose(
        "threads", threads, powers_of_two(2, min(length / 2, scheduler.most_threads // together))
    )
    return RowLayout(threads, rows=together, columns=columns)


def choose_layout(scheduler: GPUScheduler, walk: Walk, rows: int, cooperate: bool) -> RowLayout:
    if not cooperate or size_of(walk.steps) < _SHORTEST_SHARED or walk.facts.updates is None:
        return _one_thread_a_row(scheduler, rows)
    is_contiguous = step_along(walk, _main_input(walk), _steps(walk)[-1]) == 1
    if is_contiguous and (not has_window(walk.block) or rows * 8 < _FULL):
        return _threads_along_rows(scheduler, walk, rows)
    if rows >= _FULL or has_window(walk.block) or scheduler.most_threads < 4 * WARP_SIZE:
        return _one_thread_a_row(scheduler, rows)
    return _threads_across_rows(scheduler, walk, rows)


def split_long_row(scheduler: GPUScheduler, block: SBlockRV, parts: list[SBlockRV]) -> None:
    """A few long rows cannot fill a GPU, so their parts are reduced first, by a block put in `parts`."""
    nest = scheduler.nest(block)
    steps = _steps(nest)
    is_long = size_of(steps) >= _LONG_ROW or (not nest.free and not are_static(steps))
    scheduler.require(is_long and size_of(nest.free) < _FEW_ROWS and nest.facts.updates is not None)
    scheduler.reorder(*nest.loops_of([*nest.free, *steps]))
    if fusable(steps) == steps:
        loop = scheduler.fuse(nest.loops_of(steps))
        length = _PART
    else:
        loop = nest[steps[0]]
        length = max(_PART // size_of(steps[1:]), 1)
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
        self.anchor = own
        """The reduction that decides the layout."""
        if not own.steps:
            reducing = [walk for _, walk in self.feeding if walk.steps]
            scheduler.require(bool(reducing))
            self.anchor = max(reducing, key=lambda walk: count(walk.loops))
        self.layout = choose_layout(scheduler, self.anchor, size_of(self.anchor.free) // bucket, cooperate)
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
        main = _main_input(self.anchor)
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
        if inner or not rows or not rows[-1].static or rows[-1].size % layout.columns:
            layout.columns = 1
        factors = [None, live(layout.rows)]
        if layout.columns > 1:
            factors.append(layout.columns)
        blocks, home, *_ = sch.split(scheduler.fuse(loops), factors)
        scheduler.bind_grid([*grid, blocks])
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
        lanes = layout.lanes if size_of(shared) % layout.lanes == 0 and shared[-1].static else 1
        rounds, vector = scheduler.share_out(nest.loops_of(shared), {layout.step_axis: layout.threads}, lanes)
        if lanes > 1:
            scheduler.reorder(*nest.loops_of(tile), vector)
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
        steps = _steps(nest)
        tile = self._own_tile(nest)
        shared = fusable(steps or [dim for dim in in_memory_order(nest, nest.dims) if dim not in tile])
        others = [dim for dim in nest.dims if dim not in (*tile, *shared)]
        scheduler.reorder(*nest.loops_of([*others, *shared, *tile]))
        if shared and self.layout.threads > 1:
            self._share(nest, shared, tile, loads_vectors)
        elif steps and steps[-1].static and steps[-1].size <= _SHORTEST_SHARED:
            scheduler.unroll(nest[steps[-1]])
        for dim in tile:
            if dim is tile[-1] and dim.size == self.layout.columns:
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
