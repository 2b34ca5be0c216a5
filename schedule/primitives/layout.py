"""The primitive that re-indexes a buffer by an index map."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

from xdsl.dialects.func import FuncOp
from xdsl.ir import BlockArgument, Operation, SSAValue

from xtir.dialects import buffers, dtypes, edits, function, stir, tirx
from xtir.dialects.emitter import Emitter
from xtir.dialects.index import ZERO, Expr, Facts, Var, simplify_conditions
from xtir.dialects.index.digits import invert, is_injective
from xtir.dialects.index.expr import negate, product
from xtir.dialects.indexed import show
from xtir.dialects.names import name_of, set_name
from xtir.dialects.rewriting import enclosing, erase, instantiate, is_statement, replace_value, walk
from xtir.dialects.sched import Primitives
from xtir.dialects.sched.index_map import IndexMap
from xtir.dialects.signature import Signature
from xtir.passes.analysis.accesses import Access, Analysis, is_temporary
from xtir.passes.analysis.blocks import BlockFacts
from xtir.schedule.errors import ScheduleError
from xtir.schedule.lookups import chosen_buffer, own_nest, scope_of, statement_of, whole_nest
from xtir.schedule.primitives.buffers import (
    block_over,
    keep_bounds_checks,
    require_transparent,
    whole,
    without_views,
)
from xtir.schedule.primitives.inlining import computation_of
from xtir.schedule.primitives.nests import emit_over, remove, simplify_body
from xtir.schedule.primitives.reductions import block_like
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
    new = edits.insert_argument(op.body.block, old.index, buffers.buffer_type(dtype, shape, storage))
    set_name(new, name_of(old))
    if any(extent.terms for extent in shape):
        Emitter.before(stated or op.body.block.first_op).add(tirx.AssumeShapeOp.make(shape, [new]))
    if stated is not None:
        erase(stated)
    replace_value(old, new)
    edits.erase_argument(old)
    function.update_signature(op)
    return new


@primitive(Primitives.transform_layout, moves=True)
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
    changes the signature. Places that no element maps to are padding. If the function writes the buffer, they
    get `pad_value`: a number, or a map from the new indices. A sole, unscheduled producer gets loops over the
    new layout and writes them itself; otherwise a new block does. For an input, `pad_value` is what the
    caller promises to put there. A parameter may get padding only with a `pad_value`.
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

    producer = _plain_producer(accesses, layout) if pad_value is not None else None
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
    if pad_value is None or not layout.is_padded or not writes:
        return
    if producer is not None:
        _write_padding_too(step, producer, layout, pad_value)
    else:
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


def _plain_producer(accesses: Sequence[Access], layout: Relayout) -> stir.BlockOp | None:
    """The one block that writes all of a buffer, straight from its loops."""
    writes = [access.op for access in accesses if access.writes]
    block = enclosing(writes[-1], stir.BlockOp) if writes else None
    if block is None or block.predicate or whole_nest(block).parent_op() is not scope_of(block):
        return None
    axes, bodies = block.axes, [block.body] if block.init is None else [block.init.body, block.body]
    spatial = [axis for axis in axes if axis.kind == "S"]
    plain = (
        [(ZERO, loop.stop, loop.var.expr) for loop in own_nest(block)]
        == [(a.start, a.stop, a.binding) for a in axes]
        and all(
            loop.is_canonical and loop.kind == "serial" and not loop.attributes for loop in own_nest(block)
        )
        and block.kinds == "S" * len(spatial) + "R" * (len(axes) - len(spatial))
        and [op for op in walk(block)[1:] if is_statement(op) and op is not block.init] == writes
        and [op.parent for op in writes] == bodies
        and not any(isinstance(op, buffers.ShapeOp) for op in walk(block))
        and all(list(op.exprs) == [axis.var.expr for axis in spatial] for op in writes)
        and [axis.stop for axis in spatial] == list(layout.old_shape)
        and all(axis.stop.offset > 0 and not axis.stop.terms for axis in axes[len(spatial) :])
    )
    facts = BlockFacts(block)
    return block if plain and all(axis.kind == "R" for axis in facts.carrying) else None


def _write_padding_too(step: Step, block: stir.BlockOp, layout: Relayout, pad_value: Any) -> None:
    """Give the block loops over the new layout, and make it store `pad_value` in the padding."""
    rank = len(layout.old_shape)
    steps, nest = block.axes[rank:], own_nest(block)
    emitter, new = Emitter.before(whole_nest(block)), block_like(block, block.label)
    for number, (kind, extent) in enumerate(
        [*(("S", e) for e in layout.shape), *(("R", a.stop) for a in steps)]
    ):
        name = f"axis{number}" if kind == "S" else nest[number - len(layout.shape) + rank].label
        loop = emitter.add(tirx.ForOp.get(name, extent))
        new.add_axis(f"v_{name}", kind, ZERO, extent, loop.var.expr)
        emitter = emitter.into(loop.body)
    point = [axis.var.expr for axis in new.axes]
    old, valid = layout.backward(point[: len(layout.shape)])
    mapping = dict(zip((axis.var for axis in block.axes), [*old, *point[len(layout.shape) :]]))
    body = emitter.into(emitter.add(new).body)
    for source in [block.body] if block.init is None else [block.init.body, block.body]:
        target = body if source is block.body else body.into(body.add(stir.InitOp.get()).body)
        store = next(op for op in source.ops if isinstance(op, tirx.StoreOp))
        dtype = buffers.dtype_of(store.buffer)
        branch = target.add(tirx.IfOp.get(target.test(valid), [dtype.value]))
        inside, border = target.into(branch.then_body), target.into(branch.else_body)
        values = instantiate(computation_of(source, store), mapping, inside)
        inside.add(tirx.YieldOp.get(values.get(store.value, store.value)))
        border.add(tirx.YieldOp.get(_pad_value(pad_value, point[: len(layout.shape)], layout, dtype, border)))
        target.add(tirx.StoreOp.get(branch.results[0], store.buffer, point[: len(layout.shape)]))
    remove(block)
    simplify_body(new)
    step.successors[block] = new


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
