"""Kernels for reductions and the stages around them. A group of threads takes a row through all stages."""

from __future__ import annotations

from dataclasses import dataclass

from xtir.dialects import buffers
from xtir.dialects.index.integers import power_of_two
from xtir.dialects.sched.handles import LoopRV, SBlockRV
from xtir.dialects.tirx.intrinsics import BLOCK_AXES, WARP_SIZE
from xtir.passes.analysis.accesses import Access
from xtir.schedule.dlight.analysis import has_window
from xtir.schedule.dlight.choices import live
from xtir.schedule.dlight.gpu.scheduler import (
    MULTIPROCESSORS,
    VECTOR_BYTES,
    GPUScheduler,
    powers_of_two,
    step_along,
)
from xtir.schedule.dlight.scheduler import Nest
from xtir.schedule.dlight.stages import feeding_stages, in_memory_order, instances
from xtir.schedule.dlight.strides import Dim, Walk, count, size_of

_FULL = MULTIPROCESSORS * 1024
"""The threads that keep a GPU busy."""
_SHORTEST_SHARED = 16
_ROUNDS, _MOST_ROUNDS_IN_REGISTERS = 4, 8
_MOST_REPEATED = 1.05
_FEW_ROWS, _LONG_ROW, _PART = 64, 1 << 15, 1 << 13


def _reduces(walk: Walk) -> bool:
    return any(dim.carries for dim in walk.dims)


def _main_input(walk: Walk) -> Access:
    return max(walk.inputs or walk.accesses, key=walk.footprint)


def _steps(walk: Walk) -> list[Dim]:
    """The reduction's loops, in the order of its largest input."""
    main = _main_input(walk)
    return sorted((dim for dim in walk.dims if dim.carries), key=lambda dim: -step_along(walk, main, dim))


def _fusable(dims: list[Dim]) -> list[Dim]:
    """The last of `dims`, as far as their fused loop would be divided by constants alone."""
    return dims[max([0, *(number for number, dim in enumerate(dims) if not dim.static)]) :]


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
    def axes(self) -> tuple[str, str]:
        """Of the rows, and of the steps."""
        return ("threadIdx.y", "threadIdx.x") if self.along_rows else ("threadIdx.x", "threadIdx.y")


def choose_layout(scheduler: GPUScheduler, walk: Walk, rows: int, cooperate: bool) -> RowLayout:
    main, steps = _main_input(walk), _steps(walk)
    length, static = size_of(steps), all(dim.static for dim in steps)
    widest = VECTOR_BYTES // max(buffers.dtype_of(a.buffer).bytes for a in walk.inputs or walk.accesses)

    def alone() -> RowLayout:
        usual = min(scheduler.usual_threads, max(power_of_two(rows), min(WARP_SIZE, scheduler.most_threads)))
        return RowLayout(
            rows=scheduler.factor("rows", usual, powers_of_two(WARP_SIZE, scheduler.most_threads))
        )

    if not cooperate or length < _SHORTEST_SHARED or walk.facts.updates is None:
        return alone()
    if step_along(walk, main, steps[-1]) == 1 and (not has_window(walk.block) or rows * 8 < _FULL):
        inner = steps[-1].size
        lanes = min(widest, inner & -inner) if steps[-1].static else 1
        threads = max(power_of_two(length / lanes / _ROUNDS), min(power_of_two(length / lanes), WARP_SIZE))
        if (
            len(walk.inputs) > 1 and rows * WARP_SIZE >= _FULL
        ):  # a product keeps nothing, and so needs no barrier
            threads = min(threads, WARP_SIZE)
        if rows * threads < _FULL:
            threads = max(threads, power_of_two(min(length / lanes, _FULL / max(rows, 1))))
        threads = min(
            threads,
            scheduler.most_threads if rows < MULTIPROCESSORS or length > _PART else scheduler.usual_threads,
        )
        threads = scheduler.choose(
            "threads", threads, powers_of_two(2, min(length / lanes, scheduler.most_threads))
        )
        together = min(max(scheduler.usual_threads // 2 // threads, 1), power_of_two(rows))
        together = scheduler.factor(
            "rows", together, powers_of_two(1, min(rows, scheduler.most_threads // threads))
        )
        held = static and length <= threads * lanes * _MOST_ROUNDS_IN_REGISTERS
        held = held and bool(scheduler.choose("in_registers", 1, (0,)))
        return RowLayout(threads, lanes, together, along_rows=True, in_registers=held)
    if rows >= _FULL or has_window(walk.block) or scheduler.most_threads < 4 * WARP_SIZE:
        return alone()
    inner = next(
        (dim for dim in walk.dims if not dim.carries and dim.strides[main] == 1 and dim.static), None
    )
    columns = min(widest, inner.size & -inner.size, power_of_two(rows / 8 / MULTIPROCESSORS)) if inner else 1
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


def split_long_row(scheduler: GPUScheduler, block: SBlockRV, parts: list[SBlockRV]) -> None:
    """A few long rows cannot fill a GPU, so their parts are reduced first, by a block put in `parts`."""
    nest = scheduler.nest(block)
    steps, rows = _steps(nest), [dim for dim in nest.dims if not dim.carries]
    long = size_of(steps) >= _LONG_ROW or (not rows and not all(dim.static for dim in steps))
    scheduler.require(bool(steps) and long and size_of(rows) < _FEW_ROWS and nest.facts.updates is not None)
    scheduler.reorder(*(nest[dim] for dim in (*rows, *steps)))
    run = _fusable(steps)
    first = [nest[dim] for dim in (run if len(run) == len(steps) else steps[:1])]
    length = _PART if len(run) == len(steps) else max(_PART // size_of(steps[1:]), 1)
    parts.append(scheduler.sch.rfactor(scheduler.sch.split(scheduler.fuse(first), [None, length])[0], -1))


class _Group:
    def __init__(
        self,
        scheduler: GPUScheduler,
        last: SBlockRV,
        candidates: list[SBlockRV],
        cooperate: bool,
        bucket: int,
    ) -> None:
        self.scheduler, self.sch, self.last, self.bucket = scheduler, scheduler.sch, last, bucket
        self.feeding = feeding_stages(scheduler, last, candidates)
        own = Walk.over_axes(scheduler.op(last))
        reducing = [walk for walk in (own, *(walk for _, walk in self.feeding)) if _reduces(walk)]
        scheduler.require(bool(reducing))
        self.anchor = own if _reduces(own) else max(reducing, key=lambda walk: count(walk.loops))
        rows = size_of(dim for dim in self.anchor.dims if not dim.carries)
        self.layout = choose_layout(scheduler, self.anchor, rows // bucket, cooperate)
        if self.layout.threads == 1 and self.anchor is own and own.facts.updates and len(own.writes) == 1:
            if scheduler.tries(scheduler.sch.cache_write, last, 0, "local"):  # the sum stays in a register
                self.last = scheduler.sch.get_consumers(last)[0]
                self.feeding = feeding_stages(scheduler, self.last, [*candidates, last])

    def _row_dims(self, nest: Nest) -> list[Dim]:
        """The loops of the last stage whose iterations need different parts of all the others."""
        outputs = {write.buffer for _, walk in self.feeding for write in walk.writes}
        reads = [read for read in nest.inputs if read.buffer in outputs]
        free = [dim for dim in in_memory_order(nest, nest.dims) if not dim.carries]
        return [dim for dim in free if all(dim.strides[read] for read in reads)]

    def _batch(self, nest: Nest, rows: list[Dim]) -> Dim | None:
        """The loop of the last stage along which the anchor uses its largest input again."""
        walk, main = self.anchor, _main_input(self.anchor)
        extents = [dim.loop.extent for dim in walk.dims if not dim.carries and not dim.strides[main]]
        shown = {str(extent) for extent in extents}
        return (
            next((dim for dim in rows[:-1] if str(dim.loop.extent) in shown), None)
            if self.bucket > 1
            else None
        )

    def open(self) -> LoopRV:
        """Bind the rows, and return the loop under which one group of threads works."""
        scheduler, sch, layout = self.scheduler, self.sch, self.layout
        kept = [
            block
            for block, walk in self.feeding  # a row that no registers can hold is better computed again
            if layout.in_registers
            or count(walk.loops) < count(self.anchor.loops)
            or not scheduler.tries(sch.compute_inline, block)
        ]
        self.feeding = [(block, Walk.over_axes(scheduler.op(block))) for block in kept]
        nest = scheduler.nest(self.last)
        rows = self._row_dims(nest)
        inner = [nest[dim] for dim in nest.dims if dim not in rows]
        batch, grid = self._batch(nest, rows), list[LoopRV]()
        if batch is not None:
            rows.remove(batch)
            grid, tile = scheduler.tile(nest[batch], self.bucket)
            inner.insert(0, tile)
        loops = [nest[dim] for dim in rows]
        scheduler.reorder(*grid, *loops, *inner)
        if not loops:
            layout.rows = layout.columns = 1
            loops = [sch.add_unit_loop((sch.get_loops(self.last) or [self.last])[0])]
        if not (rows and rows[-1].static and rows[-1].size % layout.columns == 0) or inner:
            layout.columns = 1
        blocks, home, *_ = sch.split(
            scheduler.fuse(loops), [None, live(layout.rows), layout.columns][: 2 + (layout.columns > 1)]
        )
        scheduler.bind_grid([*grid, blocks]) if grid else sch.bind(blocks, BLOCK_AXES[0])
        sch.bind(home, layout.axes[0])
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

    def keep_rows(self, home: LoopRV, members: list[SBlockRV]) -> list[SBlockRV]:
        """Load once, into registers, each input that several stages run along."""
        scheduler, readers = self.scheduler, dict[object, list[tuple[SBlockRV, Access]]]()
        written = {write.buffer for block in members for write in scheduler.nest(block, home).writes}
        for block in members:
            nest = scheduler.nest(block, home)
            for read in {
                r.buffer: r for r in nest.inputs if r.buffer not in written and nest.footprint(r) > 1
            }.values():
                readers.setdefault(read.buffer, []).append((block, read))
        caches: list[SBlockRV] = []

        def cache(users: list[tuple[SBlockRV, Access]]) -> None:
            block = scheduler.sch.cache_read(
                users[0][0], scheduler.read_index(*users[0]), "local", [b for b, _ in users]
            )
            scheduler.sch.compute_at(block, home)
            own = scheduler.nest(block, home).dims
            scheduler.require(all(dim.static for dim in own) and size_of(own) == size_of(_steps(self.anchor)))
            caches.append(block)

        for users in (users for users in readers.values() if len(users) > 1):
            scheduler.tries(cache, users)
        return caches

    def spread(self, block: SBlockRV, home: LoopRV, loads_vectors: bool) -> None:
        """Deal the loops that a stage has for one row out to the threads of its group."""
        scheduler, layout, nest = self.scheduler, self.layout, self.scheduler.nest(block, home)
        if not nest.dims:
            return
        steps = _steps(nest)
        tiled = bool(steps) or layout.columns > 1 or self.bucket > 1
        tile = [
            dim
            for dim in nest.dims
            if not dim.carries and tiled and dim.static and dim.size <= max(layout.columns, self.bucket)
        ]
        shared = steps or [dim for dim in in_memory_order(nest, nest.dims) if dim not in tile]
        shared = _fusable(shared)
        others = [nest[dim] for dim in nest.dims if dim not in (*tile, *shared)]
        scheduler.reorder(*others, *(nest[dim] for dim in (*shared, *tile)))
        rounds = [nest[dim] for dim in shared]
        if shared and layout.threads > 1:
            lanes = layout.lanes if size_of(shared) % layout.lanes == 0 and shared[-1].static else 1
            outer, vector = scheduler.share_out(rounds, {layout.axes[1]: layout.threads}, lanes)
            scheduler.reorder(*(nest[dim] for dim in tile if lanes > 1), vector)
            scheduler.unroll_short(outer)
            if lanes > 1 and not steps:
                scheduler.vectorize(vector)
            elif lanes > 1:
                (
                    scheduler.reduce_across_lanes
                    if loads_vectors and len(nest.writes) == 1
                    else scheduler.unroll
                )(vector)
        elif steps and steps[-1].static and steps[-1].size <= _SHORTEST_SHARED:
            scheduler.unroll(rounds[-1])
        for dim in tile:
            (scheduler.vectorize if dim is tile[-1] and dim.size == layout.columns else scheduler.unroll)(
                nest[dim]
            )


def schedule_rows(
    scheduler: GPUScheduler,
    last: SBlockRV,
    candidates: list[SBlockRV],
    cooperate: bool = True,
    bucket: int = 1,
) -> None:
    """One kernel for `last` and those of `candidates` that can join it, of which one must be a reduction.

    Without `cooperate`, a row has one thread. With a `bucket`, a group takes that many rows which share the
    largest input, as those of a small batch do.
    """
    group = _Group(scheduler, last, candidates, cooperate, bucket)
    before = instances(scheduler, group.last)
    members = [*group.gather(home := group.open(), before)[::-1], group.last]
    scheduler.require(any(_reduces(scheduler.nest(block, home)) for block in members))
    scheduler.require(group.last is last or last in members)
    caches = group.keep_rows(home, members) if group.layout.in_registers else []
    for block in (*caches, *members):
        scheduler.tries(group.spread, block, home, not caches)
