"""The primitive that keeps the overlap of sliding windows instead of computing it again."""

from __future__ import annotations

from dataclasses import dataclass

from xtir.dialects import buffers, stir, tirx
from xtir.dialects.index import Expr, const, maximum, simplify_conditions
from xtir.dialects.names import name_of
from xtir.dialects.rewriting import enclosing
from xtir.dialects.sched import Primitives
from xtir.passes.analysis.accesses import Access, Context, Loop, users_of
from xtir.passes.analysis.images import Image, Span
from xtir.passes.analysis.regions import image_within, is_covered, tile
from xtir.schedule.core.conflicts import owner
from xtir.schedule.core.errors import ScheduleError, describe
from xtir.schedule.core.lookups import container_of, numbered_buffer
from xtir.schedule.core.step import Step, primitive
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


def _slides(written: Image, context: Context) -> list[_Slide]:
    """Those whose overlap the iteration before has certainly written; the outermost loop first."""
    windows, found = [tile(span, context) for span in written.spans], []
    for axis, (start, length) in enumerate(windows):
        loops = [loop for loop in context.loops if loop.var in start.vars and isinstance(loop.op, tirx.ForOp)]
        if not loops or length.terms or (loop := loops[-1]).step != 1:
            continue
        stride, previous = start.stride(loop.var) or 0, {loop.var: loop.var.expr - 1}
        others = [e for other, window in enumerate(windows) if other != axis for e in window]
        inner = [e for p in context.loops[context.loops.index(loop) + 1 :] for e in (p.start, p.stop)]
        guards = [guard for guard in context.guards if guard.depth > context.loops.index(loop)]
        if not 0 < stride < length.offset or guards or any(loop.var in e.vars for e in (*others, *inner)):
            continue
        kept = list(written.spans)
        kept[axis] &= Span((), (start + length - stride - 1,))
        before = Image(
            [
                Span(*(tuple(e.substitute(previous) for e in side) for side in (s.lows, s.highs)))
                for s in written.spans
            ],
            [condition.substitute(previous) for condition in written.conditions],
            True,
        )
        if before.includes(
            Image(kept, written.conditions, True), context.facts.assume([loop.var.expr - loop.start - 1])
        ):
            found.append(_Slide(axis, loop, start, length.offset, length.offset - stride))
    return sorted(found, key=lambda slide: context.loops.index(slide.loop))


def _require_repeatable(stage: Stage, reads: list[Access], context: Context, slide: _Slide) -> None:
    """An element must have the same value whichever iteration computes it."""
    block, facts, write = stage.block, stage.facts, stage.facts.writes[-1]
    domain, solved = stage.domain(context), facts.inverse(write, write.indices)
    determined = all(axis.var in solved or axis in facts.carrying for axis in block.axes)
    moving = {loop.var for loop in context.loops}
    steady = not any(
        moving & e.vars
        for axis, span in zip(block.axes, domain.spans)
        if axis.var not in solved
        for e in (*span.lows, *span.highs)
    )
    chained = any(axis.var in solved for axis in facts.carrying)
    if not determined or not steady or chained or not starts_its_chains(stage, domain, context):
        raise ScheduleError(
            f"needs each element of {write} to follow from the inputs of {describe(block)} alone", block
        )
    assert slide.loop.op is not None
    inputs = {access.buffer for access in facts.inputs}
    for other in (a for a in stage.analysis.accesses(slide.loop.op) if a.writes and a.buffer in inputs):
        producer = enclosing(other.op, stir.BlockOp)
        position = stage.analysis.position
        if (
            producer is None
            or producer is stage.scope
            or position[producer] >= position[block]  # what it writes is read in a later iteration
            or not _is_pure_stage(Stage(producer), context, slide)
        ):
            problem = f"would keep values of {write} although {owner(other)} changes their input {other}"
            raise ScheduleError(problem, other.op)
    for read in (read for read in reads if not is_covered(read, len(context.loops))):
        problem = (
            f"cannot prove that {owner(read)} reads only what {describe(block)} wrote in the same iteration"
        )
        raise ScheduleError(
            problem, read.op, remedy="Move the block next to its readers with compute_at first."
        )


def _is_pure_stage(stage: Stage, context: Context, slide: _Slide) -> bool:
    """Whether a producer in the loop always gives an element the same value, and before it is read."""
    more, others = stage.facts.outputs[1:], stage.others(stage.facts.outputs[0])
    if more or any(other.writes for other in others):
        return False
    inside = [other for other in others if slide.loop.op is not None and slide.loop.op.is_ancestor(other.op)]
    shared = stage.analysis.inside(container_of(stage.block, *(other.op for other in inside)))
    _require_repeatable(stage, inside, shared, slide)
    return True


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
    reads, own = stage.others(buffer), [access for access in stage.accesses if access.buffer is buffer]
    if (
        not reads
        or len(stage.facts.outputs) > 1
        or any(a.op.exprs != own[0].op.exprs for a in own)
        or own[-1].op.parent is not block.body
    ):
        raise ScheduleError(
            f"needs {describe(block)} to write one element of one buffer, which others read", block
        )
    context = stage.analysis.inside(container_of(block, *(read.op for read in reads)))
    written = image_within(own[-1].indices, stage.analysis.site(block.body), context)
    if not (slides := [] if written is None else _slides(written, context)):
        problem = (
            f"finds no loop that moves the window on {name_of(buffer)} by a constant less than its length"
        )
        raise ScheduleError(
            problem, block, remedy="Move the block into a loop over tiles with compute_at first."
        )
    rolling = slides[0]
    if step.checked:
        _require_repeatable(stage, reads, context, rolling)

    new = [
        maximum(s.loop.start - s.loop.var.expr, own[-1].indices[s.axis] - s.start - s.overlap) for s in slides
    ]
    block.set_axes(block.axes, simplify_conditions([*block.predicate, *new], stage.analysis.at(block).facts))
    shape = list(buffers.shape_of(buffer))
    if context.facts.proves(rolling.length - shape[rolling.axis]):
        return
    for access in reads:
        keep_bounds_checks(access)
    shape[rolling.axis] = const(rolling.length)
    for user in users_of(replace_buffer(step.function, buffer, shape)):
        if isinstance(user, tirx.AccessOp | tirx.PlaceOp):
            index, holder = user.exprs[rolling.axis], enclosing(user, stir.BlockOp)
            user.set_exprs([e % rolling.length if n == rolling.axis else e for n, e in enumerate(user.exprs)])
            if holder is not None:
                axes = [
                    a._replace(kind="O") if a.kind == "S" and a.var in index.vars else a for a in holder.axes
                ]
                holder.set_axes(axes, holder.predicate)
