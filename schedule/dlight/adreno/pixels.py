"""Kernels in which a thread works on whole pixels of four channels, as textures are read and written.

They use no local memory and no barrier: a phone's texture cache shares the data between threads.
"""

from __future__ import annotations

from xtir.dialects import buffers, tirx
from xtir.dialects.buffers import PIXEL
from xtir.dialects.rewriting import find
from xtir.dialects.target import Target
from xtir.dialects.tirx.intrinsics import BLOCK_AXES, THREAD_AXES
from xtir.passes.analysis.accesses import Access, Analysis, is_temporary
from xtir.schedule.api import Schedule
from xtir.schedule.dlight.choices import Choices, live
from xtir.schedule.dlight.gpu.function import Options, schedule_blocks
from xtir.schedule.dlight.gpu.plan import Plan, power_of_two, powers_of_two
from xtir.schedule.dlight.stages import instances, is_hand_scheduled, is_stage, untangled
from xtir.schedule.dlight.strides import Dim, Walk, cost_of, count, size_of
from xtir.schedule.handles import LoopRV, SBlockRV
from xtir.schedule.pieces import schedule_in_pieces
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


def _inline(plan: Plan, block: SBlockRV) -> bool:
    """A temporary that is a texture was made so on purpose, and stays."""
    op = plan.op(block)
    stores = find(op, tirx.StoreOp)
    if op.init is not None or len(stores) != 1 or not is_temporary(buffer := stores[0].buffer):
        return False
    reads = {(a.op.parent, a.op.exprs): a for a in Analysis(op).accesses_to(buffer) if not a.writes}
    is_repeated = sum(count(read.loops) for read in reads.values()) > instances(plan, block)
    is_kept = buffers.is_texture(buffer) or (is_repeated and cost_of(op) > _CHEAP)
    return not is_kept and plan.tries(plan.sch.compute_inline, block)


def _bind(plan: Plan, block: SBlockRV, most_pixels: int) -> LoopRV:
    """Give each thread some neighbouring pixels of a block. Returns the loop over the threads."""
    nest = untangled(plan, block)
    channels = channel_dim(nest)
    plan.require(channels is not None and not any(dim.carries for dim in nest.dims))
    assert channels is not None
    dims = sorted(
        (dim for dim in nest.dims if dim is not channels), key=lambda d: -abs(d.strides[nest.writes[0]])
    )
    loops, own, total = [nest[dim] for dim in dims], list[LoopRV](), size_of(dims)
    if dims and dims[-1].static:
        options = powers_of_two(1, min(most_pixels, dims[-1].size))
        usual = max(n for n in options if n == 1 or (total >= n * _BUSY_THREADS and n <= most_pixels // 2))
        if (pixels := plan.choose("pixels", usual, options)) > 1:
            loops[-1], *own = plan.sch.split(loops[-1], [None, pixels])
            total //= pixels
    loops = loops or [plan.sch.add_unit_loop(nest[channels])]
    plan.reorder(*loops, *own, nest[channels])
    usual = min(_USUAL_THREADS, plan.most_threads, max(power_of_two(2 * total - 1), _FEWEST_THREADS))
    threads = plan.factor("threads", usual, powers_of_two(_FEWEST_THREADS, plan.usual_threads))
    groups, thread = plan.sch.split(plan.fuse(loops), [None, live(threads)])
    plan.sch.bind(groups, BLOCK_AXES[0])
    plan.sch.bind(thread, THREAD_AXES[0])
    plan.unroll(*own)
    plan.vectorize(nest[channels])
    return thread


def _in_registers(plan: Plan, block: SBlockRV, under: LoopRV | None) -> None:
    nest = plan.nest(block, under)
    plan.require((channels := channel_dim(nest)) is not None)
    plan.unroll(*(nest[dim] for dim in nest.dims if dim is not channels))
    plan.vectorize(nest[channels or nest.dims[-1]])


def _reduce(plan: Plan, block: SBlockRV, pending: list[SBlockRV], taken: list[SBlockRV]) -> None:
    """The sums stay in registers until the epilogue, which is the stage that reads them, has written them."""
    sch, walk = plan.sch, Walk.over_axes(plan.op(block))
    plan.require(len(walk.writes) == 1 and has_pixels(walk.writes[0]))
    readers = list(map(plan.op, sch.get_consumers(block)))
    epilogues = [b for b in pending if plan.exists(b) and [plan.op(b)] == readers and plan.op(b).init is None]
    result = walk.writes[0].buffer
    is_fused = epilogues and is_temporary(result) and not buffers.is_texture(result)
    if is_fused and instances(plan, last := epilogues[0]) == walk.footprint(walk.writes[0]):
        sch.set_scope(block, 0, "local")
    else:
        last = sch.cache_write(block, 0, "local")
    sch.compute_at(block, thread := _bind(plan, last, 8))
    nest = untangled(plan, block, thread)
    channels, steps = channel_dim(nest), [dim for dim in nest.dims if dim.carries]
    plan.require(channels is not None and bool(steps) and size_of(nest.dims) <= 8 * PIXEL * size_of(steps))
    assert channels is not None
    # Each channel of a pixel of the data serves all four results, so that pixel is fetched once.
    spread = [a for a in nest.inputs if has_pixels(a) and not channels.strides[a]]
    within = [d for d in steps if d.size == PIXEL and any(d.strides[a] == 1 for a in spread)][-1:]
    rolled, pixels = (
        [d for d in steps if d not in within],
        [d for d in nest.dims if d not in (*steps, channels)],
    )
    plan.reorder(*(nest[dim] for dim in (*rolled, *within, *pixels, channels)))
    if within and rolled:
        plan.tries(_fetch, plan, block, plan.read_index(block, spread[0]), nest[rolled[-1]])
    _in_registers(plan, sch.decompose_reduction(block, nest[[*rolled, *within][0]]), None)
    short = [dim for dim in rolled[-1:] if dim.static and dim.size <= _MOST_UNROLLED]
    short = short if short and plan.choose("unrolled", 1, (0,)) else []
    plan.unroll(*(nest[dim] for dim in (*short, *within, *pixels)))
    plan.vectorize(nest[channels])
    taken += [block, last]


def _fetch(plan: Plan, block: SBlockRV, number: int, home: LoopRV) -> None:
    plan.sch.compute_at(cache := plan.sch.cache_read(block, number, "local", [block]), home)
    _in_registers(plan, cache, home)


def _schedule_stages(plan: Plan, blocks: list[SBlockRV]) -> None:
    stages = [b for b in plan.each(blocks) if is_stage(plan.op(b)) and not is_hand_scheduled(plan.op(b))]
    reductions, taken = [block for block in stages if plan.op(block).init is not None], list[SBlockRV]()
    # A pad is inlined last, into the block that fetches its pixels.
    feeding = {plan.op(producer) for block in reductions for producer in plan.sch.get_producers(block)}
    late = [block for block in stages if plan.op(block) in feeding]
    stages = [block for block in stages[::-1] if block in late or not _inline(plan, block)][::-1]
    for block in plan.each(reductions[::-1]):
        plan.tries(_reduce, plan, block, stages, taken)
    for block in plan.each([b for b in stages[::-1] if b not in taken]):
        if not (block in late and _inline(plan, block)) and plan.tries(_bind, plan, block, 1):
            taken.append(block)
    schedule_blocks(plan, [b for b in blocks if b not in taken and plan.exists(b)], Options(cooperate=False))


def schedule_function(func: PrimFunc, target: Target, choices: Choices) -> Schedule:
    """Stages without pixels are scheduled as by `dl.gpu.Fallback`."""
    return schedule_in_pieces(func, lambda sch, blocks: _schedule_stages(Plan(sch, target, choices), blocks))
