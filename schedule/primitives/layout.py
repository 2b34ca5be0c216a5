"""The primitive that re-indexes a buffer by an index map."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

from xdsl.ir import Operation, SSAValue

from xtir.dialects import buffers, dtypes, function, stir, tirx
from xtir.dialects.emitter import Emitter
from xtir.dialects.index import ZERO, Expr, simplify_conditions
from xtir.dialects.index.expr import negate
from xtir.dialects.indexed import show
from xtir.dialects.names import name_of
from xtir.dialects.rewriting import enclosing, instantiate, is_statement, walk
from xtir.dialects.sched import Primitives
from xtir.dialects.sched.index_map import IndexMap
from xtir.dialects.signature import Signature
from xtir.passes.analysis.accesses import Access, Analysis, is_temporary
from xtir.passes.analysis.blocks import BlockFacts
from xtir.schedule.core.errors import ScheduleError
from xtir.schedule.core.lookups import chosen_buffer, own_nest, scope_of, statement_of, whole_nest
from xtir.schedule.core.step import Step, primitive
from xtir.schedule.primitives.checks.buffers import require_transparent
from xtir.schedule.primitives.edits.bodies import computation_of
from xtir.schedule.primitives.edits.buffers import (
    block_over,
    keep_bounds_checks,
    replace_buffer,
    whole,
    without_views,
)
from xtir.schedule.primitives.edits.nests import block_like, emit_over, remove, simplify_body
from xtir.schedule.primitives.edits.relayout import Relayout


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
    if not is_temporary(new) and list(Signature.of_kernel(step.function).names) != parameters:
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
