"""The primitive that re-indexes a block by an index map."""

from __future__ import annotations

from xtir.dialects import stir
from xtir.dialects.emitter import Emitter
from xtir.dialects.index import ZERO, simplify, simplify_conditions
from xtir.dialects.index.expr import flat_index
from xtir.dialects.rewriting import instantiate
from xtir.dialects.sched import Primitives
from xtir.dialects.sched.index_map import IndexMap
from xtir.passes.analysis.blocks import instances
from xtir.passes.analysis.images import Image
from xtir.passes.analysis.regions import hull
from xtir.schedule.core.errors import ScheduleError, describe
from xtir.schedule.core.lookups import whole_nest
from xtir.schedule.core.step import Step, primitive
from xtir.schedule.primitives.checks.stages import Stage
from xtir.schedule.primitives.edits.buffers import (
    whole,
)
from xtir.schedule.primitives.edits.nests import emit_over, remove, simplify_body
from xtir.schedule.primitives.edits.relayout import Relayout


@primitive(Primitives.transform_block_layout, moves=True)
def transform_block_layout(step: Step, block: stir.BlockOp, index_map: IndexMap) -> None:
    """Gives a block the axes `index_map(axes)`, and a new loop for each.

        for i, j in T.grid(16, 16):          for ax0 in range(256):
            B[i, j] = ...               ->       B[ax0 // 16, ax0 % 16] = ...

    The map is one-to-one and does not mix spatial with reduce axes. Steps that depend on each other keep
    their order, unless they form a sum, product, minimum or maximum.
    """
    stage, axes = Stage(block), block.axes
    context = stage.nest_context
    domain = stage.domain(context)
    if any(axis.start != 0 for axis in axes):
        raise ScheduleError(f"needs the axes of {describe(block)} to start at 0", block)
    layout = Relayout(step.function, index_map, [axis.stop for axis in axes], context.facts, block)
    layout.require_injective("instance")
    sources = [[axis for axis, index in zip(axes, layout.indices) if index in e.vars] for e in layout.final]
    kinds = [
        {axis.kind for axis in used if axis.stop != 1} or {axis.kind for axis in used[:1]} or {"S"}
        for used in sources
    ]
    if any(len(kind) > 1 for kind in kinds):
        raise ScheduleError(
            "would make one axis out of axes of different kinds",
            block,
            remedy="Fuse the loops with fuse instead.",
        )
    starts = [e for e, kind in zip(layout.forward([ZERO] * len(axes)), kinds) if kind == {"R"}]
    if block.init is not None and any(start != 0 for start in starts):
        raise ScheduleError(
            "would move the init away from the start of the reduction",
            block.init,
            remedy="Map the reduce axes' zero to zero.",
        )
    if step.checked:
        stage.require_axis_order(context, domain)
        _require_same_order(stage, layout, sources)

    new = stir.BlockOp.get(block.label)
    new.attributes, new.location = dict(block.attributes), block.location
    point = [
        new.add_axis(f"v{n}", min(kind), ZERO, extent, ZERO).expr
        for n, (kind, extent) in enumerate(zip(kinds, layout.shape))
    ]
    instantiate(
        block.body.ops,
        {axis.var: e for axis, e in zip(axes, layout.backward(point)[0])},
        Emitter(new.body.add_op),
    )
    site, values = instances(stage.analysis, block)
    hulls = [hull(simplify(e, site.facts), site, len(context.loops)) for e in layout.forward(values)]
    spans = [span if found is None else span & found for span, found in zip(whole(layout.shape).spans, hulls)]
    emit_over(new, Image(spans, [], True), context, Emitter.before(whole_nest(block)), keep_units=True)
    old, valid = layout.backward([axis.binding for axis in new.axes])
    if not domain.includes(whole(layout.old_shape), context.facts):
        valid += domain.contains(old)
    remove(block)
    new.set_axes(new.axes, simplify_conditions([*new.predicate, *valid], Stage(new).analysis.at(new).facts))
    simplify_body(new)
    step.successors[block] = new


def _require_same_order(stage: Stage, layout: Relayout, sources: list[list[stir.Axis]]) -> None:
    """The axes that carry dependences, read as one number, must count the same before and after."""
    carrying = stage.facts.carrying
    if not carrying or stage.facts.updates is not None:
        return
    old = [
        (index.expr, axis.stop) for index, axis in zip(layout.indices, stage.block.axes) if axis in carrying
    ]
    new = [
        (e, extent)
        for e, extent, used in zip(layout.final, layout.shape, sources)
        if set(used) & set(carrying)
    ]
    before, after = (simplify(flat_index(*zip(*side)), layout.facts) if side else ZERO for side in (old, new))
    if not layout.facts.proves_equal(before, after):
        names = ", ".join(axis.name for axis in carrying)
        raise ScheduleError(
            f"would change the order of the steps along {names}",
            stage.block,
            remedy="Keep those axes in their order.",
        )
