"""Kernels in which a thread works on whole pixels of four channels, as textures are read and written.

They use no local memory and no barrier: a phone's texture cache shares the data between threads.
"""

from __future__ import annotations

from xtir.dialects import buffers, tirx
from xtir.dialects.buffers import PIXEL
from xtir.dialects.index.integers import power_of_two
from xtir.dialects.rewriting import find
from xtir.dialects.sched.handles import LoopRV, SBlockRV
from xtir.dialects.target import Target
from xtir.dialects.tirx.intrinsics import BLOCK_AXES, THREAD_AXES
from xtir.passes.analysis.accesses import Access, Analysis, is_temporary
from xtir.schedule.core.pieces import schedule_in_pieces
from xtir.schedule.core.schedule import Schedule
from xtir.schedule.dlight.choices import Choices, live
from xtir.schedule.dlight.gpu.function import Teamwork, schedule_blocks
from xtir.schedule.dlight.gpu.scheduler import GPUScheduler, powers_of_two
from xtir.schedule.dlight.stages import instances, is_hand_scheduled, is_stage, untangled
from xtir.schedule.dlight.strides import Dim, Walk, cost_of, count, size_of
from xtir.script.module import PrimFunc

_USUAL_THREADS, _FEWEST_THREADS = 128, 16
_BUSY_THREADS = 4096
"""A thread takes more than one pixel only while so many are left."""
_CHEAP, _MOST_UNROLLED = 10, 4


def has_pixels(access: Access) -> bool:
    return buffers.shape_of(access.buffer)[-1:] == (PIXEL,)


def channel_dim(walk: Walk) -> Dim | None:
    """The loop over the channels of a pixel: of the result, or else of an input."""
    blocked = [access for access in (*walk.writes, *walk.inputs) if has_pixels(access)]
    found = (d for a in blocked for d in walk.dims if not d.carries and d.size == PIXEL and d.strides[a] == 1)
    return next(found, None)


def _inline(scheduler: GPUScheduler, block: SBlockRV) -> bool:
    """A temporary that is a texture was made so on purpose, and stays."""
    op = scheduler.op(block)
    stores = find(op, tirx.StoreOp)
    if op.init is not None or len(stores) != 1 or not is_temporary(buffer := stores[0].buffer):
        return False
    reads = {(a.op.parent, a.op.exprs): a for a in Analysis(op).accesses_to(buffer) if not a.writes}
    is_repeated = sum(count(read.loops) for read in reads.values()) > instances(scheduler, block)
    is_kept = buffers.is_texture(buffer) or (is_repeated and cost_of(op) > _CHEAP)
    return not is_kept and scheduler.tries(scheduler.sch.compute_inline, block)


def _bind(scheduler: GPUScheduler, block: SBlockRV, most_pixels: int) -> LoopRV:
    """Give each thread some neighbouring pixels of a block. Returns the loop over the threads."""
    nest = untangled(scheduler, block)
    channels = channel_dim(nest)
    scheduler.require(channels is not None and not any(dim.carries for dim in nest.dims))
    assert channels is not None
    dims = sorted(
        (dim for dim in nest.dims if dim is not channels), key=lambda d: -abs(d.strides[nest.writes[0]])
    )
    loops, own, total = [nest[dim] for dim in dims], list[LoopRV](), size_of(dims)
    if dims and dims[-1].static:
        options = powers_of_two(1, min(most_pixels, dims[-1].size))
        usual = max(n for n in options if n == 1 or (total >= n * _BUSY_THREADS and n <= most_pixels // 2))
        if (pixels := scheduler.choose("pixels", usual, options)) > 1:
            loops[-1], *own = scheduler.sch.split(loops[-1], [None, pixels])
            total //= pixels
    loops = loops or [scheduler.sch.add_unit_loop(nest[channels])]
    scheduler.reorder(*loops, *own, nest[channels])
    usual = min(_USUAL_THREADS, scheduler.most_threads, max(power_of_two(2 * total - 1), _FEWEST_THREADS))
    threads = scheduler.factor("threads", usual, powers_of_two(_FEWEST_THREADS, scheduler.usual_threads))
    groups, thread = scheduler.sch.split(scheduler.fuse(loops), [None, live(threads)])
    scheduler.sch.bind(groups, BLOCK_AXES[0])
    scheduler.sch.bind(thread, THREAD_AXES[0])
    scheduler.unroll(*own)
    scheduler.vectorize(nest[channels])
    return thread


def _in_registers(scheduler: GPUScheduler, block: SBlockRV, under: LoopRV | None) -> None:
    nest = scheduler.nest(block, under)
    scheduler.require((channels := channel_dim(nest)) is not None)
    scheduler.unroll(*(nest[dim] for dim in nest.dims if dim is not channels))
    scheduler.vectorize(nest[channels or nest.dims[-1]])


def _reduce(scheduler: GPUScheduler, block: SBlockRV, pending: list[SBlockRV], taken: list[SBlockRV]) -> None:
    """The sums stay in registers until the epilogue, which is the stage that reads them, has written them."""
    sch, walk = scheduler.sch, Walk.over_axes(scheduler.op(block))
    scheduler.require(len(walk.writes) == 1 and has_pixels(walk.writes[0]))
    readers = list(map(scheduler.op, sch.get_consumers(block)))
    epilogues = [
        b
        for b in pending
        if scheduler.exists(b) and [scheduler.op(b)] == readers and scheduler.op(b).init is None
    ]
    result = walk.writes[0].buffer
    is_fused = epilogues and is_temporary(result) and not buffers.is_texture(result)
    if is_fused and instances(scheduler, last := epilogues[0]) == walk.footprint(walk.writes[0]):
        sch.set_scope(block, 0, "local")
    else:
        last = sch.cache_write(block, 0, "local")
    sch.compute_at(block, thread := _bind(scheduler, last, 8))
    nest = untangled(scheduler, block, thread)
    channels, steps = channel_dim(nest), [dim for dim in nest.dims if dim.carries]
    scheduler.require(
        channels is not None and bool(steps) and size_of(nest.dims) <= 8 * PIXEL * size_of(steps)
    )
    assert channels is not None
    # Each channel of a pixel of the data serves all four results, so that pixel is fetched once.
    spread = [a for a in nest.inputs if has_pixels(a) and not channels.strides[a]]
    within = [d for d in steps if d.size == PIXEL and any(d.strides[a] == 1 for a in spread)][-1:]
    rolled, pixels = (
        [d for d in steps if d not in within],
        [d for d in nest.dims if d not in (*steps, channels)],
    )
    scheduler.reorder(*(nest[dim] for dim in (*rolled, *within, *pixels, channels)))
    if within and rolled:
        scheduler.tries(_fetch, scheduler, block, scheduler.read_index(block, spread[0]), nest[rolled[-1]])
    _in_registers(scheduler, sch.decompose_reduction(block, nest[[*rolled, *within][0]]), None)
    short = [dim for dim in rolled[-1:] if dim.static and dim.size <= _MOST_UNROLLED]
    short = short if short and scheduler.choose("unrolled", 1, (0,)) else []
    scheduler.unroll(*(nest[dim] for dim in (*short, *within, *pixels)))
    scheduler.vectorize(nest[channels])
    taken += [block, last]


def _fetch(scheduler: GPUScheduler, block: SBlockRV, number: int, home: LoopRV) -> None:
    scheduler.sch.compute_at(cache := scheduler.sch.cache_read(block, number, "local", [block]), home)
    _in_registers(scheduler, cache, home)


def _schedule_stages(scheduler: GPUScheduler, blocks: list[SBlockRV]) -> None:
    stages = [
        b
        for b in scheduler.each(blocks)
        if is_stage(scheduler.op(b)) and not is_hand_scheduled(scheduler.op(b))
    ]
    reductions, taken = [block for block in stages if scheduler.op(block).init is not None], list[SBlockRV]()
    # A pad is inlined last, into the block that fetches its pixels.
    feeding = {
        scheduler.op(producer) for block in reductions for producer in scheduler.sch.get_producers(block)
    }
    late = [block for block in stages if scheduler.op(block) in feeding]
    stages = [block for block in stages[::-1] if block in late or not _inline(scheduler, block)][::-1]
    for block in scheduler.each(reductions[::-1]):
        scheduler.tries(_reduce, scheduler, block, stages, taken)
    for block in scheduler.each([b for b in stages[::-1] if b not in taken]):
        if not (block in late and _inline(scheduler, block)) and scheduler.tries(_bind, scheduler, block, 1):
            taken.append(block)
    schedule_blocks(
        scheduler, [b for b in blocks if b not in taken and scheduler.exists(b)], Teamwork(cooperate=False)
    )


def schedule_function(func: PrimFunc, target: Target, choices: Choices) -> Schedule:
    """Stages without pixels are scheduled as by `dl.gpu.Fallback`."""
    return schedule_in_pieces(
        func, lambda sch, blocks: _schedule_stages(GPUScheduler(sch, target, choices), blocks)
    )
