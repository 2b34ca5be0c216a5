"""The primitive that keeps the overlap of sliding windows instead of computing it again."""

from __future__ import annotations

import itertools
from dataclasses import dataclass

from xdsl.ir import SSAValue

from xtir.dialects import stir, tirx
from xtir.dialects.core import buffers
from xtir.dialects.index import Expr, const, maximum, simplify_conditions
from xtir.dialects.kernels.rewriting import enclosing
from xtir.dialects.sched import Primitives
from xtir.dialects.support.names import name_of
from xtir.passes.analysis.accesses import Access, Context, Loop, bounds_of, users_of, variables_in
from xtir.passes.analysis.images import Image, Span
from xtir.passes.analysis.regions import image_within, is_covered, tile
from xtir.schedule.core.conflicts import owner
from xtir.schedule.core.errors import ScheduleError, describe
from xtir.schedule.core.lookups import container_of, numbered_buffer
from xtir.schedule.core.step import Step, primitive
from xtir.schedule.primitives.checks import remedies
from xtir.schedule.primitives.checks.buffers import require_temporary, require_transparent
from xtir.schedule.primitives.checks.stages import Stage, starts_its_chains
from xtir.schedule.primitives.edits.buffers import keep_bounds_checks, replace_buffer, without_views


@dataclass
class _Slide:
    """Each iteration of `loop` moves a window along `axis` by less than its length."""

    axis: int
    loop: Loop
    start: Expr
    length: int
    overlap: int


def _overlap_is_written(written: Image, slide: _Slide, context: Context) -> bool:
    """Whether the iteration before has certainly written the first part of the window."""
    loop = slide.loop
    previous = {loop.var: loop.var.expr - 1}
    spans = [span.substitute(previous) for span in written.spans]
    before = Image(spans, [condition.substitute(previous) for condition in written.conditions], True)
    kept = list(written.spans)
    kept[slide.axis] &= Span((), (slide.start + slide.overlap - 1,))
    after_first = context.facts.assume([loop.var.expr - loop.start - 1])
    return before.includes(Image(kept, written.conditions, True), after_first)


def _slide_along(axis: int, windows: list[tuple[Expr, Expr]], context: Context) -> _Slide | None:
    start, length = windows[axis]
    loops = [loop for loop in context.loops if loop.var in start.vars and isinstance(loop.op, tirx.ForOp)]
    if not loops or length.terms or loops[-1].step != 1:
        return None
    loop = loops[-1]
    depth = context.loops.index(loop)
    stride = start.stride(loop.var) or 0
    if not 0 < stride < length.offset or any(guard.depth > depth for guard in context.guards):
        return None
    other_windows = itertools.chain(*windows[:axis], *windows[axis + 1 :])
    if loop.var in variables_in([*other_windows, *bounds_of(context.loops[depth + 1 :])]):
        return None
    return _Slide(axis, loop, start, length.offset, length.offset - stride)


def _slides(written: Image, context: Context) -> list[_Slide]:
    """Those whose overlap the iteration before has certainly written; the outermost loop first."""
    windows = [tile(span, context) for span in written.spans]
    found: list[_Slide] = []
    for axis in range(len(windows)):
        slide = _slide_along(axis, windows, context)
        if slide is not None and _overlap_is_written(written, slide, context):
            found.append(slide)
    return sorted(found, key=lambda slide: context.loops.index(slide.loop))


def _follows_from_inputs(stage: Stage, context: Context) -> bool:
    """Whether an element tells the instances that compute it, which are the same in each iteration."""
    facts = stage.facts
    write = facts.writes[-1]
    domain = stage.domain(context)
    solved = facts.inverse(write, write.indices)
    moving = {loop.var for loop in context.loops}
    for axis, span in zip(stage.block.axes, domain.spans):
        if axis not in facts.carrying:
            if axis.var not in solved:
                return False
        elif axis.var in solved or moving & variables_in([*span.lows, *span.highs]):
            return False
    return starts_its_chains(stage, domain, context)


def _require_repeatable(stage: Stage, reads: list[Access], context: Context, slide: _Slide) -> None:
    """An element must have the same value whichever iteration computes it."""
    block = stage.block
    write = stage.facts.writes[-1]
    if not _follows_from_inputs(stage, context):
        problem = f"needs each element of {write} to follow from the inputs of {describe(block)} alone"
        raise ScheduleError(problem, block)
    assert slide.loop.op is not None
    inputs = {access.buffer for access in stage.facts.inputs}
    for other in stage.analysis.writes_in([slide.loop.op], inputs):
        if not _is_pure_producer(enclosing(other.op, stir.BlockOp), stage, slide):
            problem = f"would keep values of {write} although {owner(other)} changes their input {other}"
            raise ScheduleError(problem, other.op)
    for read in reads:
        if not is_covered(read, len(context.loops)):
            problem = (
                f"cannot prove that {owner(read)} reads only what {describe(block)} wrote in the same "
                "iteration"
            )
            raise ScheduleError(
                problem,
                read.op,
                remedy=remedies.move_first(
                    block, "Move the block next to its readers with compute_at first."
                ),
            )


def _is_pure_producer(producer: stir.BlockOp | None, consumer: Stage, slide: _Slide) -> bool:
    """Whether a block in the loop always gives an element the same value, and before it is read."""
    if producer is None or producer is consumer.scope:
        return False
    if not consumer.analysis.position.precedes(producer, consumer.block):
        return False  # what it writes is read in a later iteration
    stage = Stage(producer)
    others = stage.others(stage.facts.outputs[0])
    if len(stage.facts.outputs) > 1 or any(other.writes for other in others):
        return False
    assert slide.loop.op is not None
    inside = [other for other in others if slide.loop.op.is_ancestor(other.op)]
    shared = stage.analysis.inside(container_of(producer, *(other.op for other in inside)))
    _require_repeatable(stage, inside, shared, slide)
    return True


def _fold(buffer: SSAValue, slide: _Slide) -> None:
    """Wrap the indices along the axis that rolls. The axes of blocks that they use stop being spatial."""
    for user in users_of(buffer):
        if not isinstance(user, tirx.AccessOp | tirx.PlaceOp):
            continue
        indices = list(user.exprs)
        wrapped = indices[slide.axis].vars
        indices[slide.axis] %= slide.length
        user.set_exprs(indices)
        holder = enclosing(user, stir.BlockOp)
        if holder is None:
            continue
        axes = list(holder.axes)
        for number, axis in enumerate(axes):
            if axis.kind == "S" and axis.var in wrapped:
                axes[number] = axis._replace(kind="O")
        holder.set_axes(axes, holder.predicate)


@primitive(Primitives.rolling_buffer, moves=True)
def rolling_buffer(step: Step, block: stir.BlockOp, write_buffer_index: int | str) -> None:
    """Computes each element of a sliding window once, and folds the buffer to the length of the window.

        for i in range(3):                    for i in range(3):
            for ax0 in range(6):        ->        for ax0 in range(6):
                B[i * 4 + ax0] = ...                  T.where(i < 1 or 2 <= ax0)
            ... B[i * 4 + j] ...                      B[(i * 4 + ax0) % 6] = ...

    The block is the only writer of a temporary, as `compute_at` leaves it: each iteration writes a box and
    reads within it. A serial loop moves the box by a constant that is less than its length. The outermost
    such loop rolls; the others only skip their overlaps. In a chain of stages, start from the last.
    """
    buffer = without_views(numbered_buffer(block, "writes", write_buffer_index))
    stage = Stage(block)
    require_temporary(buffer, stage.scope, block)
    require_transparent(buffer)
    stage.require_sole_writer(buffer)
    reads = stage.others(buffer)
    own = [access for access in stage.accesses if access.buffer is buffer]
    write = own[-1]
    is_one_element = all(access.op.exprs == write.op.exprs for access in own)
    if not reads or len(stage.facts.outputs) > 1 or not is_one_element or write.op.parent is not block.body:
        raise ScheduleError(
            f"needs {describe(block)} to write one element of one buffer, which others read", block
        )
    context = stage.analysis.inside(container_of(block, *(read.op for read in reads)))
    written = image_within(write.indices, stage.analysis.site(block.body), context)
    slides = [] if written is None else _slides(written, context)
    if not slides:
        problem = (
            f"finds no loop that moves the window on {name_of(buffer)} by a constant less than its length"
        )
        raise ScheduleError(
            problem,
            block,
            remedy=remedies.move_first(block, "Move the block into a loop over tiles with compute_at first."),
        )
    rolling = slides[0]
    if step.checked:
        _require_repeatable(stage, reads, context, rolling)

    predicate = list(block.predicate)
    for slide in slides:
        is_first = slide.loop.start - slide.loop.var.expr
        is_past_overlap = write.indices[slide.axis] - slide.start - slide.overlap
        predicate.append(maximum(is_first, is_past_overlap))
    block.set_axes(block.axes, simplify_conditions(predicate, stage.analysis.at(block).facts))
    shape = list(buffers.shape_of(buffer))
    if context.facts.proves(rolling.length - shape[rolling.axis]):
        return
    for access in reads:
        keep_bounds_checks(access)
    shape[rolling.axis] = const(rolling.length)
    _fold(replace_buffer(step.function, buffer, shape), rolling)
