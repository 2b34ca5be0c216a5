"""The primitive that re-indexes a block by an index map."""

from __future__ import annotations

from xtir.dialects import stir
from xtir.dialects.index import ZERO, Expr, Facts, simplify, simplify_conditions
from xtir.dialects.index.expr import flat_index
from xtir.dialects.kernels.emitter import Emitter
from xtir.dialects.kernels.rewriting import instantiate
from xtir.dialects.sched import Primitives
from xtir.dialects.sched.index_map import IndexMap
from xtir.passes.analysis.accesses import Context
from xtir.passes.analysis.blocks import instances
from xtir.passes.analysis.images import Image, Span
from xtir.passes.analysis.regions import hull
from xtir.schedule.core.errors import ScheduleError, describe
from xtir.schedule.core.lookups import whole_nest
from xtir.schedule.core.step import Step, primitive
from xtir.schedule.primitives.checks.stages import Stage
from xtir.schedule.primitives.edits.buffers import (
    whole,
)
from xtir.schedule.primitives.edits.nests import block_like, emit_over, remove, simplify_body
from xtir.schedule.primitives.edits.relayout import Relayout


def _kind_of(sources: list[stir.Axis], block: stir.BlockOp) -> str:
    """That of a new axis, which is computed from some old ones."""
    kinds = {axis.kind for axis in sources if axis.stop != 1}
    if len(kinds) > 1:
        remedy = "Give each new axis old ones of one kind; fuse joins loops of any kinds."
        raise ScheduleError("would make one axis out of axes of different kinds", block, remedy=remedy)
    if kinds:
        return kinds.pop()
    return sources[0].kind if sources else "S"


def _new_region(stage: Stage, layout: Relayout, context: Context) -> Image:
    """A box around the new axes of the instances that run."""
    site, values = instances(stage.analysis, stage.block)
    spans: list[Span] = []
    for span, value in zip(whole(layout.shape).spans, layout.forward(values)):
        reached = hull(simplify(value, site.facts), site, len(context.loops))
        if reached is not None:
            span &= reached
        spans.append(span)
    return Image(spans, [], True)


@primitive(Primitives.transform_block_layout, moves=True)
def transform_block_layout(step: Step, block: stir.BlockOp, index_map: IndexMap) -> None:
    """Gives a block the axes `index_map(axes)`, and a new loop for each.

        for i, j in T.grid(16, 16):          for ax0 in range(256):
            B[i, j] = ...               ->       B[ax0 // 16, ax0 % 16] = ...

    The map is one-to-one and does not mix spatial with reduce axes. Steps that depend on each other keep
    their order, unless they form a sum, product, minimum or maximum.
    """
    stage = Stage(block)
    axes = block.axes
    context = stage.nest_context
    domain = stage.domain(context)
    if any(axis.start != 0 for axis in axes):
        raise ScheduleError(f"needs the axes of {describe(block)} to start at 0", block)
    layout = Relayout(step.function, index_map, [axis.stop for axis in axes], context.facts, block)
    layout.require_injective("instance")
    axis_of = dict(zip(layout.indices, axes))
    sources = [[axis_of[index] for index in layout.indices if index in e.vars] for e in layout.final]
    kinds = [_kind_of(used, block) for used in sources]
    origin = layout.forward([ZERO] * len(axes))
    if block.init is not None and any(kind == "R" and start != 0 for start, kind in zip(origin, kinds)):
        remedy = "Map the reduce axes' zero to zero."
        raise ScheduleError(
            "would move the init away from the start of the reduction", block.init, remedy=remedy
        )
    if step.checked:
        stage.require_axis_order(context, domain)
        _require_same_order(stage, layout, sources)

    new = block_like(block, block.label)
    point: list[Expr] = []
    for number, (kind, extent) in enumerate(zip(kinds, layout.shape)):
        point.append(new.add_axis(f"v{number}", kind, ZERO, extent, ZERO).expr)
    old_point, _ = layout.backward(point)
    instantiate(block.body.ops, {axis.var: e for axis, e in zip(axes, old_point)}, Emitter(new.body.add_op))
    region = _new_region(stage, layout, context)
    emit_over(new, region, context, Emitter.before(whole_nest(block)), keep_units=True)
    old_values, valid = layout.backward([axis.binding for axis in new.axes])
    if not domain.includes(whole(layout.old_shape), context.facts):
        valid += domain.contains(old_values)
    remove(block)
    new.set_axes(new.axes, simplify_conditions([*new.predicate, *valid], Stage(new).analysis.at(new).facts))
    simplify_body(new)
    step.successors[block] = new


def _as_one_number(digits: list[tuple[Expr, Expr]], facts: Facts) -> Expr:
    """`digits` has the value and the extent of each."""
    return simplify(flat_index([value for value, _ in digits], [extent for _, extent in digits]), facts)


def _require_same_order(stage: Stage, layout: Relayout, sources: list[list[stir.Axis]]) -> None:
    """The axes that carry dependences, read as one number, must count the same before and after."""
    carrying = stage.facts.carrying
    if not carrying or stage.facts.updates is not None:
        return
    old = [
        (index.expr, axis.stop) for index, axis in zip(layout.indices, stage.block.axes) if axis in carrying
    ]
    new: list[tuple[Expr, Expr]] = []
    for value, extent, used in zip(layout.final, layout.shape, sources):
        if any(axis in carrying for axis in used):
            new.append((value, extent))
    if not layout.facts.proves_equal(_as_one_number(old, layout.facts), _as_one_number(new, layout.facts)):
        names = ", ".join(axis.name for axis in carrying)
        remedy = "Keep those axes in their order."
        raise ScheduleError(f"would change the order of the steps along {names}", stage.block, remedy=remedy)
