"""Declares, replaces and removes buffers, and makes the blocks that copy between them."""

from __future__ import annotations

from collections.abc import Sequence

from xdsl.dialects.func import FuncOp
from xdsl.ir import BlockArgument, Operation, SSAValue

from xtir.dialects import stir, tirx
from xtir.dialects.core import buffers, edits
from xtir.dialects.core.buffers import dtype_of, shape_of
from xtir.dialects.core.nodes import precedes
from xtir.dialects.index import ZERO, Expr
from xtir.dialects.kernels import function
from xtir.dialects.kernels.emitter import Emitter
from xtir.dialects.kernels.rewriting import erase, inline_view, replace_value, users, walk
from xtir.dialects.support import dtypes
from xtir.dialects.support.dtypes import DType
from xtir.dialects.support.names import name_of, set_name
from xtir.dialects.tirx.memory import root_buffer
from xtir.passes.analysis.accesses import Access
from xtir.passes.analysis.images import Image, Span
from xtir.schedule.core.errors import ScheduleError

_DECLARATIONS = (tirx.AllocOp, tirx.AssumeShapeOp, tirx.ViewOp, stir.OrderOp)


def without_views(buffer: SSAValue, keep_inside: Sequence[Operation] = ()) -> SSAValue:
    """The buffer behind `buffer`, after its views are dissolved, except those within `keep_inside`."""
    buffer = root_buffer(buffer)
    for user in users(buffer):
        if isinstance(user, tirx.ViewOp) and not any(op.is_ancestor(user) for op in keep_inside):
            inline_view(user)
        elif isinstance(user, tirx.ReshapeOp):
            remedy = f"Access {name_of(buffer)} under its own shape only."
            raise ScheduleError(
                f"cannot follow {name_of(buffer)} through its alias {name_of(user.buffer)}",
                user,
                remedy=remedy,
            )
    return buffer


def declare(
    name: str,
    like: SSAValue,
    scope: stir.BlockOp | FuncOp,
    storage: str,
    shape: Sequence[Expr] | None = None,
    dtype: DType | None = None,
) -> SSAValue:
    """Allocate a buffer after the others of `scope`; by default it has the shape and the type of `like`."""
    if shape is None:
        shape = shape_of(like)
    alloc = tirx.AllocOp.get(name, dtype or dtype_of(like), shape, storage)
    body = scope.regions[0].block
    first = body.first_op
    while first is not None and type(first) in _DECLARATIONS:
        first = first._next_op
    assert first is not None
    model = like.owner
    if isinstance(model, Operation) and scope.is_ancestor(model) and any(extent.terms for extent in shape):
        if model.parent is not body or not precedes(model, first):
            return Emitter.after(model).value(alloc)  # its shape may use values that are defined on the way
    return Emitter.before(first).value(alloc)


def _is_about_writes(op: Operation) -> bool:
    return tirx.is_write(op) or (isinstance(op, stir.OrderOp) and "writes" in op.access.data)


def redirect(root: Operation, old: SSAValue, new: SSAValue, *, stores: bool = True) -> None:
    """Make the ops in `root` use `new`, of the same rank, in place of `old`."""
    for op in walk(root):
        if isinstance(op, tirx.ViewOp) and op.source is old:
            view = Emitter.before(op).value(tirx.ViewOp.get(new, op.origin, op.shape))
            set_name(view, name_of(op.buffer))
            replace_value(op.buffer, view)
            erase(op)
        elif stores or not _is_about_writes(op):
            for number, operand in enumerate(tuple(op.operands)):
                if operand is old:
                    edits.set_operand(op, number, new)


def discard(buffer: SSAValue) -> None:
    """Remove a temporary that nothing loads or stores any more."""
    for user in users(buffer):
        erase(user)
    assert isinstance(buffer.owner, Operation)
    erase(buffer.owner)


def whole(shape: Sequence[Expr]) -> Image:
    return Image([Span.of(ZERO, extent - 1) for extent in shape], [], True)


def block_over(name: str, shape: Sequence[Expr], like: Operation) -> tuple[stir.BlockOp, list[Expr], Emitter]:
    """A detached block with a spatial axis for each extent, those axes, and an emitter for its body."""
    block = stir.BlockOp.get(name)
    block.location = like.location
    axes = [block.add_axis(f"v{n}", "S", ZERO, extent, ZERO).expr for n, extent in enumerate(shape)]
    return block, axes, Emitter(block.body.add_op, like.location)


def copy_block(name: str, source: SSAValue, target: SSAValue, like: Operation) -> stir.BlockOp:
    """A detached block that copies one element."""
    block, axes, body = block_over(name, shape_of(target), like)
    body.add(tirx.StoreOp.get(body.value(tirx.LoadOp.get(source, axes)), target, axes))
    return block


def keep_bounds_checks(access: Access, implied: Sequence[tuple[Expr, Expr]] = ()) -> None:
    """Before an access is rewritten, spell out the checks of its data-dependent indices.

    `implied` has the pairs of an index and an extent that the new code checks anyway.
    """
    for axis, (index, extent) in enumerate(zip(access.op.exprs, shape_of(access.op.buffer))):
        inside = access.in_bounds[2 * axis : 2 * axis + 2]
        if access.loaded(inside) and (index, extent) not in implied and not access.facts.proves_all(inside):
            Emitter.before(access.op).add(tirx.CheckIndexOp.get(index, extent, f"axis {axis} of {access}"))


def cache_names(buffer: SSAValue, storage_scope: str) -> tuple[str, str]:
    """The names of a cache's buffer and of its block."""
    if not storage_scope:
        raise ScheduleError('needs a storage scope, such as "global", "local" or "shared"')
    name = f"{name_of(buffer)}_{storage_scope}"
    return name.replace(".", "_"), name


def start_for(reader: Operation) -> Operation:
    """A copy of an input comes before the other statements, where they do not define what it needs."""
    while isinstance(reader.prev_op, tirx.ForOp | stir.BlockOp):
        reader = reader.prev_op
    return reader


def replace_buffer(
    op: FuncOp,
    old: SSAValue,
    shape: Sequence[Expr],
    dtype: dtypes.DType | None = None,
    storage: str | None = None,
) -> SSAValue:
    """Give a parameter or a temporary another type. The caller rewrites the indices."""
    dtype = dtype or dtype_of(old)
    storage = storage or buffers.scope_of(old)
    stated = buffers.shape_op(old)
    if isinstance(stated, tirx.AllocOp):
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
