"""The primitives that re-index a buffer or a block by an index map."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

from xdsl.dialects.func import FuncOp
from xdsl.ir import BlockArgument, Operation, SSAValue

from xtir.dialects import buffers, dtypes, function, stir, tirx
from xtir.dialects.emitter import Emitter
from xtir.dialects.index import ZERO, Expr, Facts, Var, simplify, simplify_conditions
from xtir.dialects.index.digits import invert, is_injective
from xtir.dialects.index.expr import flat_index, negate, product
from xtir.dialects.indexed import show
from xtir.dialects.names import name_of, set_name
from xtir.dialects.rewriting import enclosing, erase, instantiate, replace_value
from xtir.dialects.sched import ops
from xtir.dialects.sched.index_map import IndexMap
from xtir.dialects.signature import Signature
from xtir.passes.analysis.accesses import Analysis, is_temporary
from xtir.passes.analysis.blocks import instances
from xtir.passes.analysis.images import Image
from xtir.passes.analysis.regions import hull
from xtir.schedule.errors import ScheduleError, describe
from xtir.schedule.primitives.buffers import (
    block_over,
    chosen_buffer,
    keep_bounds_checks,
    require_transparent,
    whole,
    without_views,
)
from xtir.schedule.primitives.nests import emit_over, remove, simplify_body, statement_of, whole_nest
from xtir.schedule.primitives.stages import Stage
from xtir.schedule.step import Step, primitive


class Relayout:
    """An index map on the box of one shape: the box that holds its values, and its inverse."""

    def __init__(
        self, op: FuncOp, index_map: IndexMap, shape: Sequence[Expr], facts: Facts, about: Operation
    ) -> None:
        self.index_map, self.old_shape, self.about = index_map, shape, about
        self.sizes = function.sizes_by_name(op)
        self.indices = [Var("index") for _ in shape]
        self.final = self.forward([index.expr for index in self.indices])
        bounds = index_map.bounds(shape, self.sizes, facts)
        self.shape = [high + 1 for _, high in bounds]
        for index, extent in zip(self.indices, shape):
            facts = facts.with_range(index, ZERO, extent)
        self.facts = facts
        if not facts.proves_all(self.final):
            raise ScheduleError("needs a map whose values are not negative", about)

    def forward(self, indices: Sequence[Expr]) -> list[Expr]:
        return self.index_map.apply(indices, self.sizes)

    def require_injective(self, what: str) -> None:
        if not is_injective(self.final, self.indices, self.facts):
            remedy = "Keep every digit of each index, as in (i // 4, i % 4)."
            raise ScheduleError(
                f"cannot prove that the map gives each {what} a place of its own", self.about, remedy=remedy
            )

    @property
    def is_padded(self) -> bool:
        return product(self.shape) != product(self.old_shape)

    def backward(self, point: Sequence[Expr]) -> tuple[list[Expr], list[Expr]]:
        """The old indices of a new point, and the conditions under which it has any."""
        targets = [Var("place") for _ in point]
        solved = invert(self.final, targets, self.indices, self.facts)
        if len(solved) < len(self.indices):
            raise ScheduleError(
                "cannot invert the map",
                self.about,
                remedy="Build it from splits, fusions, shifts and permutations.",
            )
        old = [solved[index].substitute(dict(zip(targets, point))) for index in self.indices]
        same = [(a - b) * sign for a, b in zip(self.forward(old), point) for sign in (1, -1)]
        return old, [*whole(self.old_shape).contains(old), *same] if self.is_padded else []


def replace_buffer(
    op: FuncOp,
    old: SSAValue,
    shape: Sequence[Expr],
    dtype: dtypes.DType | None = None,
    storage: str | None = None,
) -> SSAValue:
    """Give a parameter or a temporary another type. The caller rewrites the indices."""
    dtype, storage = dtype or buffers.dtype_of(old), storage or buffers.scope_of(old)
    if (stated := buffers.shape_op(old)) is not None and isinstance(stated, tirx.AllocOp):
        new = Emitter.before(stated).value(tirx.AllocOp.get(name_of(old), dtype, shape, storage))
        replace_value(old, new)
        erase(stated)
        return new
    assert isinstance(old, BlockArgument) and op.body.block.first_op is not None
    new = op.body.block.insert_arg(buffers.buffer_type(dtype, shape, storage), old.index)
    set_name(new, name_of(old))
    if any(extent.terms for extent in shape):
        Emitter.before(stated or op.body.block.first_op).add(tirx.AssumeShapeOp.make(shape, [new]))
    if stated is not None:
        erase(stated)
    replace_value(old, new)
    op.body.block.erase_arg(old)
    function.update_signature(op)
    return new


@primitive(ops.TransformLayoutOp, moves=True)
def transform_layout(
    step: Step,
    block: stir.BlockOp,
    buffer: Any,
    index_map: IndexMap,
    pad_value: Any,
    assume_injective_transform: bool,
) -> None:
    """Stores element `i` of a buffer at `index_map(i)`, in every block that uses it.

        B[i, j] = ...    ->    B[i // 16, j, i % 16] = ...

    The map is one-to-one; `assume_injective_transform` takes the user's word for that. On a parameter it
    changes the signature. Places that no element maps to are padding. If the function writes the buffer, a new
    block fills them with `pad_value`: a number, or a map from the new indices. For an input, `pad_value` is
    what the caller promises to put there. A parameter may get padding only with a `pad_value`.
    """
    old = without_views(chosen_buffer(block, buffer))
    require_transparent(old)
    analysis, name = Analysis(block), name_of(old)
    home = old.owner.parent if isinstance(old.owner, Operation) else step.function.body.block
    assert home is not None
    context, accesses = analysis.inside(home), analysis.accesses_to(old)
    layout = Relayout(step.function, index_map, buffers.shape_of(old), context.facts, block)
    if not assume_injective_transform:
        layout.require_injective(f"element of {name}")
        if layout.is_padded and pad_value is None and not is_temporary(old):
            problem = (
                f"would pad the parameter {name} from ({show(*layout.old_shape)}) to ({show(*layout.shape)})"
            )
            raise ScheduleError(problem, block, remedy="Say with pad_value what the padding holds.")

    for access in accesses:
        keep_bounds_checks(access)
    parameters = [parameter.name for parameter in function.parameters(step.function)]
    new = replace_buffer(step.function, old, layout.shape)
    users = [
        op for op in {use.operation: None for use in new.uses} if isinstance(op, tirx.AccessOp | tirx.PlaceOp)
    ]
    for user in users:
        user.set_exprs(layout.forward(user.exprs))
    for changed in filter(None, {enclosing(user, stir.BlockOp): None for user in users}):
        simplify_body(changed)
    if not is_temporary(new) and [p.name for p in Signature(step.function).parameters] != parameters:
        raise ScheduleError(f"would drop a size of {name} from the shapes of the parameters", block)
    writes = [access.op for access in accesses if access.writes]
    if pad_value is not None and layout.is_padded and writes:
        fill, point, body = block_over(f"buffer_{name}_padding", layout.shape, block)
        body.add(
            tirx.StoreOp.get(_pad_value(pad_value, point, layout, buffers.dtype_of(new), body), new, point)
        )
        emit_over(
            fill,
            whole(layout.shape),
            context,
            Emitter.after(statement_of(writes[-1], home)),
            keep_units=True,
            prefix="axis",
        )
        valid = layout.backward([axis.binding for axis in fill.axes])[1]
        fill.set_axes(fill.axes, negate(simplify_conditions(valid, Analysis(fill).at(fill).facts)))


def _pad_value(
    value: Any, point: Sequence[Expr], layout: Relayout, dtype: dtypes.DType, body: Emitter
) -> SSAValue:
    if not isinstance(value, IndexMap):
        if not dtype.is_float and not (value % 1 == 0 and dtype.limits[0] <= value <= dtype.limits[1]):
            raise ScheduleError(f"needs a pad_value of type {dtype}, which {value} is not", layout.about)
        return body.constant(value, dtype)
    values = value.apply(point, layout.sizes)
    if len(values) != 1:
        raise ScheduleError(f"needs a pad_value that gives one number, not {len(values)}", layout.about)
    return body.cast(
        body.op("arith.index_cast", body.index(values[0]), to=dtypes.INT64.value), dtypes.INT64, dtype
    )


@primitive(ops.TransformBlockLayoutOp, moves=True)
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
