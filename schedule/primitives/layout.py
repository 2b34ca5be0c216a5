"""The primitive that re-indexes a buffer by an index map."""

from __future__ import annotations

from collections.abc import Sequence

from xdsl.dialects.func import FuncOp
from xdsl.ir import Block, SSAValue

from xtir.dialects import stir, tirx
from xtir.dialects.core import buffers
from xtir.dialects.core.indexed import show
from xtir.dialects.index import ZERO, Expr, simplify_conditions
from xtir.dialects.index.expr import negate
from xtir.dialects.kernels import function
from xtir.dialects.kernels.emitter import Emitter
from xtir.dialects.kernels.rewriting import enclosing, find, home_of, instantiate, is_statement, users, walk
from xtir.dialects.kernels.signatures import kernel_signature
from xtir.dialects.sched import Primitives
from xtir.dialects.sched.index_map import IndexMap
from xtir.dialects.support import dtypes
from xtir.dialects.support.names import name_of
from xtir.passes.analysis.accesses import Accessor, Analysis, Context, is_temporary, users_of
from xtir.passes.analysis.blocks import BlockFacts
from xtir.schedule.core.errors import ScheduleError
from xtir.schedule.core.lookups import (
    ChosenBuffer,
    chosen_buffer,
    own_nest,
    scope_of,
    statement_of,
    whole_nest,
)
from xtir.schedule.core.step import Step, primitive
from xtir.schedule.primitives.checks import remedies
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

PadValue = float | IndexMap


def _require_known_padding(layout: Relayout, buffer: SSAValue, pad_value: PadValue | None) -> None:
    if layout.is_padded and pad_value is None and not is_temporary(buffer):
        shapes = f"from ({show(*layout.old_shape)}) to ({show(*layout.shape)})"
        remedy = remedies.with_arguments(
            "Say with pad_value what the padding holds.", lambda trial: {"pad_value": 0}
        )
        raise ScheduleError(
            f"would pad the parameter {name_of(buffer)} {shapes}", layout.about, remedy=remedy
        )


def _rewrite_indices(buffer: SSAValue, layout: Relayout) -> None:
    changed = [op for op in users(buffer) if isinstance(op, tirx.AccessOp | tirx.PlaceOp)]
    for user in changed:
        user.set_exprs(layout.forward(user.exprs))
    for block in dict.fromkeys(enclosing(user, stir.BlockOp) for user in changed):
        if block is not None:
            simplify_body(block)


def _fill_padding(
    buffer: SSAValue, layout: Relayout, pad_value: PadValue, context: Context, emitter: Emitter
) -> None:
    fill, point, body = block_over(f"buffer_{name_of(buffer)}_padding", layout.shape, layout.about)
    value = _pad_value(pad_value, point, layout, buffers.dtype_of(buffer), body)
    body.add(tirx.StoreOp.get(value, buffer, point))
    emit_over(fill, whole(layout.shape), context, emitter, keep_units=True, prefix="axis")
    _, valid = layout.backward([axis.binding for axis in fill.axes])
    fill.set_axes(fill.axes, negate(simplify_conditions(valid, Analysis(fill).at(fill).facts)))


def _parameter_names(op: FuncOp) -> list[str]:
    return [parameter.name for parameter in function.parameters(op)]


@primitive(Primitives.transform_layout, moves=True)
def transform_layout(
    step: Step,
    block: stir.BlockOp,
    buffer: ChosenBuffer,
    index_map: IndexMap,
    pad_value: PadValue | None,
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
    step.claim(users_of(old))
    analysis = Analysis(block)
    name = name_of(old)
    home = home_of(old)
    assert home is not None
    context = analysis.inside(home)
    accesses = analysis.accesses_to(old)
    layout = Relayout(step.function, index_map, buffers.shape_of(old), context.facts, block)
    if not assume_injective_transform:
        layout.require_injective(f"element of {name}")
        _require_known_padding(layout, old, pad_value)

    writes = [access.op for access in accesses if access.writes]
    needs_padding = pad_value is not None and layout.is_padded and bool(writes)
    producer = _plain_producer(writes, layout) if needs_padding else None
    for access in accesses:
        keep_bounds_checks(access)
    if is_temporary(old):
        new = replace_buffer(step.function, old, layout.shape)
        _rewrite_indices(new, layout)
    else:
        parameters = _parameter_names(step.function)
        new = replace_buffer(step.function, old, layout.shape)
        _rewrite_indices(new, layout)
        if list(kernel_signature(step.function).names) != parameters:
            raise ScheduleError(f"would drop a size of {name} from the shapes of the parameters", block)
    if pad_value is None or not needs_padding:
        return
    if producer is None:
        _fill_padding(new, layout, pad_value, context, Emitter.after(statement_of(writes[-1], home)))
    else:
        _write_padding_too(step, producer, layout, pad_value)


def _bodies(block: stir.BlockOp) -> list[Block]:
    """That of its init, if it has one, and its own."""
    if block.init is None:
        return [block.body]
    return [block.init.body, block.body]


def _has_plain_loops(block: stir.BlockOp) -> bool:
    """Whether it has a nest of its scope to itself, with one serial loop for each axis."""
    nest = own_nest(block)
    if (
        block.predicate
        or whole_nest(block).parent_op() is not scope_of(block)
        or len(nest) != len(block.axes)
    ):
        return False
    for loop, axis in zip(nest, block.axes):
        if not loop.is_canonical or loop.kind != "serial" or loop.attributes:
            return False
        if axis.start != 0 or axis.stop != loop.stop or axis.binding != loop.var.expr:
            return False
    return True


def _plain_producer(writes: Sequence[Accessor], layout: Relayout) -> stir.BlockOp | None:
    """The one block that writes all of a buffer, straight from its loops."""
    block = enclosing(writes[-1], stir.BlockOp)
    if block is None or not _has_plain_loops(block):
        return None
    rank = len(layout.old_shape)
    spatial = block.axes[:rank]
    steps = block.axes[rank:]
    if block.kinds != "S" * rank + "R" * len(steps) or [axis.stop for axis in spatial] != list(
        layout.old_shape
    ):
        return None
    if any(axis.stop.terms or axis.stop.offset <= 0 for axis in steps):
        return None
    statements = [op for op in walk(block.body) if is_statement(op) and op is not block.init]
    if statements != writes or [op.parent for op in writes] != _bodies(block) or find(block, buffers.ShapeOp):
        return None
    if any(list(op.exprs) != [axis.var.expr for axis in spatial] for op in writes):
        return None
    if any(axis.kind != "R" for axis in BlockFacts(block).carrying):
        return None
    return block


def _write_padding_too(step: Step, block: stir.BlockOp, layout: Relayout, pad_value: PadValue) -> None:
    """Give the block loops over the new layout, and make it store `pad_value` in the padding."""
    rank = len(layout.old_shape)
    wanted = [(f"axis{number}", "S", extent) for number, extent in enumerate(layout.shape)]
    wanted += [(loop.label, "R", loop.stop) for loop in own_nest(block)[rank:]]
    emitter = Emitter.before(whole_nest(block))
    new = block_like(block, block.label)
    for name, kind, extent in wanted:
        loop = emitter.add(tirx.ForOp.get(name, extent))
        new.add_axis(f"v_{name}", kind, ZERO, extent, loop.var.expr)
        emitter = emitter.into(loop.body)
    point = [axis.var.expr for axis in new.axes if axis.kind == "S"]
    steps = [axis.var.expr for axis in new.axes if axis.kind == "R"]
    old, valid = layout.backward(point)
    mapping = {axis.var: value for axis, value in zip(block.axes, [*old, *steps])}
    body = emitter.into(emitter.add(new).body)
    for source in _bodies(block):
        target = body
        if source is not block.body:
            target = body.into(body.add(stir.InitOp.get()).body)
        store = next(op for op in source.ops if isinstance(op, tirx.StoreOp))
        dtype = buffers.dtype_of(store.buffer)
        branch = target.add(tirx.IfOp.get(target.test(valid), [dtype.value]))
        inside = target.into(branch.then_body)
        values = instantiate(computation_of(source, store), mapping, inside)
        inside.add(tirx.YieldOp.get(values.get(store.value, store.value)))
        border = target.into(branch.else_body)
        border.add(tirx.YieldOp.get(_pad_value(pad_value, point, layout, dtype, border)))
        target.add(tirx.StoreOp.get(branch.results[0], store.buffer, point))
    remove(block)
    simplify_body(new)
    step.successors[block] = new


def _pad_value(
    value: PadValue, point: Sequence[Expr], layout: Relayout, dtype: dtypes.DType, body: Emitter
) -> SSAValue:
    if not isinstance(value, IndexMap):
        if not dtype.is_float and not (value % 1 == 0 and dtype.limits[0] <= value <= dtype.limits[1]):
            raise ScheduleError(f"needs a pad_value of type {dtype}, which {value} is not", layout.about)
        return body.constant(value, dtype)
    values = value.apply(point, layout.sizes)
    if len(values) != 1:
        raise ScheduleError(f"needs a pad_value that gives one number, not {len(values)}", layout.about)
    number = body.op("arith.index_cast", body.index(values[0]), to=dtypes.INT64.value)
    return body.cast(number, dtypes.INT64, dtype)
