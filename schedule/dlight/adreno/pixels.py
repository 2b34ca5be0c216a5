"""Kernels in which a thread works on whole pixels of four channels, as textures are read and written.

They use no local memory and no barrier: a phone's texture cache shares the data between threads.
"""

from __future__ import annotations

from xtir.dialects.core import buffers
from xtir.dialects.core.buffers import PIXEL
from xtir.dialects.index.integers import power_of_two
from xtir.dialects.sched.handles import LoopRV, SBlockRV
from xtir.dialects.support.target import Target
from xtir.dialects.tirx.intrinsics import BLOCK_AXES, THREAD_AXES
from xtir.passes.analysis.accesses import Access, is_temporary
from xtir.passes.manager.module import PrimFunc
from xtir.schedule.core.pieces import schedule_in_pieces
from xtir.schedule.core.schedule import Schedule
from xtir.schedule.dlight.choices import Choices, live
from xtir.schedule.dlight.gpu.function import Teamwork, schedule_blocks
from xtir.schedule.dlight.gpu.scheduler import GPUScheduler, powers_of_two
from xtir.schedule.dlight.stages import (
    Temporary,
    instances,
    is_open_stage,
    untangled,
)
from xtir.schedule.dlight.strides import Dim, Walk, cost_of, size_of

_USUAL_THREADS = 128
_FEWEST_THREADS = 16
_BUSY_THREADS = 4096
"""A thread takes more than one pixel only while so many are left."""
_CHEAP = 10
_MOST_UNROLLED = 4


def has_pixels(access: Access) -> bool:
    return buffers.shape_of(access.buffer)[-1:] == (PIXEL,)


def channel_dim(walk: Walk) -> Dim | None:
    """The loop over the channels of a pixel: of the result, or else of an input."""
    for access in filter(has_pixels, (*walk.writes, *walk.inputs)):
        for dim in walk.free:
            if dim.size == PIXEL and dim.strides[access] == 1:
                return dim
    return None


def _inline(scheduler: GPUScheduler, block: SBlockRV) -> bool:
    """A temporary that is a texture was made so on purpose, and stays."""
    op = scheduler.op(block)
    result = Temporary.of(op)
    if result is None or op.init is not None or buffers.is_texture(result.store.buffer):
        return False
    if result.is_reused and cost_of(op) > _CHEAP:
        return False
    return scheduler.tries(scheduler.sch.compute_inline, block)


def _bind(scheduler: GPUScheduler, block: SBlockRV, most_pixels: int) -> LoopRV:
    """Give each thread some neighbouring pixels of a block. Returns the loop over the threads."""
    sch = scheduler.sch
    nest = untangled(scheduler, block)
    channels = scheduler.needed(channel_dim(nest))
    scheduler.require(not nest.steps)
    dims = [dim for dim in nest.dims if dim is not channels]
    dims.sort(key=lambda dim: -abs(dim.strides[nest.writes[0]]))
    loops = nest.loops_of(dims)
    own: list[LoopRV] = []
    total = size_of(dims)
    if dims and dims[-1].static:
        options = powers_of_two(1, min(most_pixels, dims[-1].size))
        usual = max((n for n in options if total >= n * _BUSY_THREADS and n <= most_pixels // 2), default=1)
        pixels = scheduler.choose("pixels", usual, options)
        if pixels > 1:
            loops[-1], *own = sch.split(loops[-1], [None, pixels])
            total //= pixels
    loops = loops or [sch.add_unit_loop(nest[channels])]
    scheduler.reorder(*loops, *own, nest[channels])
    usual = min(_USUAL_THREADS, scheduler.most_threads, max(power_of_two(2 * total - 1), _FEWEST_THREADS))
    threads = scheduler.factor("threads", usual, powers_of_two(_FEWEST_THREADS, scheduler.usual_threads))
    groups, thread = sch.split(scheduler.fuse(loops), [None, live(threads)])
    sch.bind(groups, BLOCK_AXES[0])
    sch.bind(thread, THREAD_AXES[0])
    scheduler.unroll(*own)
    scheduler.vectorize(nest[channels])
    return thread


def _in_registers(scheduler: GPUScheduler, block: SBlockRV, under: LoopRV | None) -> None:
    nest = scheduler.nest(block, under)
    channels = scheduler.needed(channel_dim(nest))
    scheduler.unroll(*nest.loops_of(dim for dim in nest.dims if dim is not channels))
    scheduler.vectorize(nest[channels])


def _sum_locally(scheduler: GPUScheduler, block: SBlockRV, pending: list[SBlockRV]) -> SBlockRV:
    """Returns the stage that takes the sums from their registers: the epilogue, or else a copy."""
    sch = scheduler.sch
    walk = Walk.over_axes(scheduler.op(block))
    scheduler.require(len(walk.writes) == 1 and has_pixels(walk.writes[0]))
    (result,) = walk.writes
    readers = sch.get_consumers(block)
    epilogues = scheduler.among(readers, pending)
    if (
        len(readers) == 1
        and epilogues
        and is_temporary(result.buffer)
        and not buffers.is_texture(result.buffer)
    ):
        epilogue = epilogues[0]
        if scheduler.op(epilogue).init is None and instances(scheduler, epilogue) == walk.footprint(result):
            sch.set_scope(block, 0, "local")
            return epilogue
    return sch.cache_write(block, 0, "local")


def _reduce(scheduler: GPUScheduler, block: SBlockRV, pending: list[SBlockRV], taken: list[SBlockRV]) -> None:
    """The sums stay in registers until the epilogue, which is the stage that reads them, has written them."""
    sch = scheduler.sch
    last = _sum_locally(scheduler, block, pending)
    thread = _bind(scheduler, last, 8)
    sch.compute_at(block, thread)
    nest = untangled(scheduler, block, thread)
    channels = scheduler.needed(channel_dim(nest))
    scheduler.require(bool(nest.steps) and size_of(nest.dims) <= 8 * PIXEL * size_of(nest.steps))
    # Each channel of a pixel of the data serves all four results, so that pixel is fetched once.
    data = [read for read in nest.inputs if has_pixels(read) and not channels.strides[read]]
    within = [
        dim for dim in nest.steps if dim.size == PIXEL and any(dim.strides[read] == 1 for read in data)
    ][-1:]
    rolled = [dim for dim in nest.steps if dim not in within]
    pixels = [dim for dim in nest.free if dim is not channels]
    scheduler.reorder(*nest.loops_of([*rolled, *within, *pixels, channels]))
    if within and rolled:
        scheduler.tries(_fetch, scheduler, block, scheduler.read_index(data[0]), nest[rolled[-1]])
    _in_registers(scheduler, sch.decompose_reduction(block, nest[[*rolled, *within][0]]), None)
    is_short = rolled and rolled[-1].static and rolled[-1].size <= _MOST_UNROLLED
    if is_short and scheduler.decide("unrolled", True):
        scheduler.unroll(nest[rolled[-1]])
    scheduler.unroll(*nest.loops_of([*within, *pixels]))
    scheduler.vectorize(nest[channels])
    taken += [block, last]


def _fetch(scheduler: GPUScheduler, block: SBlockRV, number: int, home: LoopRV) -> None:
    cache = scheduler.sch.cache_read(block, number, "local", [block])
    scheduler.sch.compute_at(cache, home)
    _in_registers(scheduler, cache, home)


def _schedule_stages(scheduler: GPUScheduler, blocks: list[SBlockRV]) -> None:
    stages = [block for block in scheduler.each(blocks) if is_open_stage(scheduler.op(block))]
    reductions = [block for block in stages if scheduler.op(block).init is not None]
    # A pad is inlined last, into the block that fetches its pixels.
    producers = [producer for block in reductions for producer in scheduler.sch.get_producers(block)]
    late = scheduler.among(producers, stages)
    for block in stages[::-1]:
        if block not in late and _inline(scheduler, block):
            stages.remove(block)
    taken: list[SBlockRV] = []
    for block in scheduler.each(reversed(reductions)):
        scheduler.tries(_reduce, scheduler, block, stages, taken)
    for block in scheduler.each([block for block in reversed(stages) if block not in taken]):
        if block in late and _inline(scheduler, block):
            continue
        if scheduler.tries(_bind, scheduler, block, 1):
            taken.append(block)
    rest = [block for block in blocks if block not in taken and scheduler.exists(block)]
    schedule_blocks(scheduler, rest, Teamwork(cooperate=False))


def schedule_function(func: PrimFunc, target: Target, choices: Choices) -> Schedule:
    """Stages without pixels are scheduled as by `dl.gpu.Fallback`."""
    return schedule_in_pieces(
        func, lambda sch, blocks: _schedule_stages(GPUScheduler(sch, target, choices), blocks)
    )
