"""Choosing a block's buffer, declaring new ones, and copying between them."""

from __future__ import annotations

from collections.abc import Sequence

from xdsl.dialects.func import FuncOp
from xdsl.ir import Operation, SSAValue

from xtir.dialects import edits, stir, tirx
from xtir.dialects.buffers import dtype_of, shape_of
from xtir.dialects.dtypes import DType
from xtir.dialects.emitter import Emitter
from xtir.dialects.index import ZERO, Expr
from xtir.dialects.names import name_of, set_name
from xtir.dialects.rewriting import erase, replace_value, walk
from xtir.dialects.tirx.memory import root_buffer
from xtir.passes.analysis.accesses import Access, is_temporary, users_of
from xtir.passes.analysis.images import Image, Span
from xtir.passes.stir.lower_match_buffer import inline_view
from xtir.schedule.errors import ScheduleError, describe


def without_views(buffer: SSAValue, keep_inside: Sequence[Operation] = ()) -> SSAValue:
    """The buffer behind `buffer`, after its views are dissolved, except those within `keep_inside`."""
    buffer = root_buffer(buffer)
    for user in {use.operation: None for use in buffer.uses}:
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


def require_temporary(buffer: SSAValue, scope: Operation, block: stir.BlockOp) -> None:
    if not is_temporary(buffer) or not scope.is_ancestor(buffer.owner):
        name = name_of(buffer)
        problem = f"needs a temporary, but {describe(block)} writes {name}, an output of {describe(scope)}"
        raise ScheduleError(
            problem, block, remedy="Give the block a buffer of its own with cache_write first."
        )


def require_transparent(buffer: SSAValue) -> None:
    """The indices into the buffer are about to change, so no call may have its address."""
    for user in users_of(buffer):
        if isinstance(user, tirx.OpaqueAccessOp | tirx.CallOp | tirx.AddressOp | tirx.OffsetOp):
            problem = (
                f"cannot rewrite the accesses to {name_of(buffer)}, as some are a call's or an annotation's"
            )
            remedy = "Do this step before tensorize and annotate_buffer_access, or on a cache of the buffer."
            raise ScheduleError(problem, user, remedy=remedy)


def declare(
    name: str,
    like: SSAValue,
    scope: stir.BlockOp | FuncOp,
    storage: str,
    shape: Sequence[Expr] | None = None,
    dtype: DType | None = None,
) -> SSAValue:
    """Allocate a buffer after the others of `scope`; by default it has the shape and the type of `like`."""
    alloc = tirx.AllocOp.get(
        name, dtype or dtype_of(like), shape_of(like) if shape is None else shape, storage
    )
    body = scope.regions[0].block
    first = next(
        op
        for op in body.ops
        if not isinstance(op, tirx.AllocOp | tirx.AssumeShapeOp | tirx.ViewOp | stir.OrderOp)
    )
    late = (
        isinstance(like.owner, Operation)
        and scope.is_ancestor(like.owner)
        and any(e.terms for e in alloc.shape)
    )
    if (
        late
        and isinstance(like.owner, Operation)
        and not (like.owner.parent is body and like.owner.is_before_in_block(first))
    ):
        return Emitter.after(like.owner).value(alloc)  # its shape may use values that are defined on the way
    return Emitter.before(first).value(alloc)


def redirect(root: Operation, old: SSAValue, new: SSAValue, *, stores: bool = True) -> None:
    """Make the ops in `root` use `new`, of the same rank, in place of `old`."""
    for op in walk(root):
        if isinstance(op, tirx.ViewOp) and op.source is old:
            view = Emitter.before(op).value(tirx.ViewOp.get(new, op.origin, op.shape))
            set_name(view, name_of(op.buffer))
            replace_value(op.buffer, view)
            erase(op)
        elif stores or not (
            tirx.is_write(op) or (isinstance(op, stir.OrderOp) and "writes" in op.access.data)
        ):
            for number in [number for number, operand in enumerate(op.operands) if operand is old]:
                edits.set_operand(op, number, new)


def discard(buffer: SSAValue) -> None:
    """Remove a temporary that nothing loads or stores any more."""
    for user in {use.operation: None for use in buffer.uses}:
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
