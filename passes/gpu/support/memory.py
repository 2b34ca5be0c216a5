"""Gives the temporaries of a kernel their places: registers, shared memory, or a workspace."""

from __future__ import annotations

from collections.abc import Sequence

from xdsl.ir import SSAValue

from xtir.dialects import buffers, stir, tirx
from xtir.dialects.emitter import Emitter
from xtir.dialects.errors import XtirError
from xtir.dialects.index import Expr, const, simplify
from xtir.dialects.index.expr import product
from xtir.dialects.names import name_of
from xtir.dialects.rewriting import erase, replace_value
from xtir.passes.analysis.accesses import Access, Analysis, users_of
from xtir.passes.analysis.threads import LaunchNest, bound_outside
from xtir.passes.temporaries import can_have_versions, use_version, with_versions


def redeclare(
    alloc: tirx.AllocOp, emitter: Emitter, scope: str, shape: Sequence[Expr] | None = None
) -> tirx.AllocOp:
    """Replace an allocation by one in another place."""
    old = alloc.buffer
    new = emitter.add(tirx.AllocOp.get(name_of(old), buffers.dtype_of(old), shape or alloc.shape, scope))
    new.attributes, new.location = alloc.attributes, alloc.location
    for view in [op for op in users_of(old) if isinstance(op, tirx.ReshapeOp)]:
        alias = Emitter.before(view).value(tirx.ReshapeOp.get(new.buffer, view.shape))
        replace_value(view.buffer, alias)
        erase(view)
    replace_value(old, new.buffer)
    erase(alloc)
    return new


def steady_shape(alloc: tirx.AllocOp, kernel: LaunchNest, analysis: Analysis) -> list[Expr]:
    """Extents that the host knows, and that every instance of a temporary fits in."""
    context, shape = analysis.at(alloc), list[Expr]()
    for extent in map(context.resolve, alloc.shape):
        if (bound := bound_outside(extent, kernel.root, context.facts)) is None:
            name = name_of(alloc.buffer)
            raise XtirError(f"the size of {name} must have a bound that is known before the launch", alloc)
        shape.append(bound)
    return shape


def bytes_of(alloc: tirx.AllocOp, copies: Expr | int = 1) -> int | None:
    return (product(alloc.shape) * copies * buffers.dtype_of(alloc.buffer).bytes).constant


def separate(alloc: tirx.AllocOp, count: Expr, index: Expr) -> tirx.AllocOp:
    """Give a temporary `count` versions, of which each thread uses number `index`."""
    if count == 1:
        return alloc
    if not can_have_versions(alloc.buffer):
        name = name_of(alloc.buffer)
        raise XtirError(f"{name} needs a copy for each thread, but has a view or goes to a call", alloc)
    versions = with_versions(alloc, count, Emitter.before(alloc))
    for user in (op for op in users_of(alloc.buffer) if not isinstance(op, stir.OrderOp)):
        use_version(user, versions, index)
    replace_value(alloc.buffer, versions)
    erase(alloc)
    assert isinstance(versions.owner, tirx.AllocOp)
    return versions.owner


def keep_own_part(alloc: tirx.AllocOp, accesses: Sequence[Access], kernel: LaunchNest) -> tirx.AllocOp:
    """Shrink a buffer of which each thread uses its own elements alone to just those."""
    if (
        not accesses
        or not can_have_versions(alloc.buffer)
        or any(getattr(a.op, "lanes", 0) for a in accesses)
    ):
        return alloc
    places, shape = [list(access.indices) for access in accesses], list(alloc.shape)
    for axis in range(len(shape)):
        if (squeezed := _squeezed([place[axis] for place in places], accesses, kernel)) is not None:
            shape[axis] = squeezed[1]
            for place, index in zip(places, squeezed[0]):
                place[axis] = index
    for access, place in zip(accesses, places):
        access.op.set_exprs(place)
    return redeclare(alloc, Emitter.before(alloc), buffers.scope_of(alloc.buffer), shape)


def _squeezed(
    indices: list[Expr], accesses: Sequence[Access], kernel: LaunchNest
) -> tuple[list[Expr], Expr] | None:
    """The indices along one axis without the thread's offset and the gaps that leaves, and their extent."""
    threads = {loop.var for loop in kernel.threads}
    offsets, rests = map(list, zip(*(index.partition(threads) for index in indices)))
    if len(set(offsets)) > 1 or offsets[0] == 0 or not offsets[0].vars <= threads:
        return None

    def extent(exprs: Sequence[Expr]) -> float:
        bounds = [access.facts.bounds(e) for access, e in zip(accesses, exprs)]
        return max(high for _, high in bounds) + 1 if min(low for low, _ in bounds) >= 0 else float("inf")

    for stride in sorted({c for rest in rests for c in rest.terms.values() if c > 1}):
        highs, lows = zip(*(rest.split_multiple(stride) for rest in rests))
        if (width := extent(lows)) < stride:
            rests = [simplify(h * int(width) + l, a.facts) for h, l, a in zip(highs, lows, accesses)]
            break
    return None if (size := extent(rests)) == float("inf") else (rests, const(int(size)))


def declared_in(kernel: LaunchNest, buffer: SSAValue) -> bool:
    return isinstance(buffer.owner, tirx.AllocOp) and kernel.root.is_ancestor(buffer.owner)
