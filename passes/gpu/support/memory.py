"""Gives the temporaries of a kernel their places: registers, shared memory, or a workspace."""

from __future__ import annotations

import math
from collections.abc import Sequence

from xdsl.ir import SSAValue

from xtir.dialects import stir, tirx
from xtir.dialects.core import buffers, edits
from xtir.dialects.index import LANE, ZERO, Expr, Facts, const, simplify
from xtir.dialects.index.expr import product
from xtir.dialects.kernels.emitter import Emitter
from xtir.dialects.kernels.rewriting import erase, replace_value
from xtir.dialects.support.errors import XtirError
from xtir.dialects.support.names import name_of
from xtir.passes.analysis.accesses import Access, Analysis, users_of
from xtir.passes.analysis.threads import LaunchNest, bound_outside
from xtir.passes.support.temporaries import can_have_versions, use_version, with_versions


def redeclare(
    alloc: tirx.AllocOp, emitter: Emitter, scope: str, shape: Sequence[Expr] | None = None
) -> tirx.AllocOp:
    """Replace an allocation by one in another place."""
    old = alloc.buffer
    new = emitter.add(tirx.AllocOp.get(name_of(old), buffers.dtype_of(old), shape or alloc.shape, scope))
    edits.set_attributes(new, alloc.attributes)
    new.location = alloc.location
    for view in [op for op in users_of(old) if isinstance(op, tirx.ReshapeOp)]:
        alias = Emitter.before(view).value(tirx.ReshapeOp.get(new.buffer, view.shape))
        replace_value(view.buffer, alias)
        erase(view)
    replace_value(old, new.buffer)
    erase(alloc)
    return new


def steady_shape(alloc: tirx.AllocOp, kernel: LaunchNest, analysis: Analysis) -> list[Expr]:
    """Extents that the host knows, and that every instance of a temporary fits in."""
    context = analysis.at(alloc)
    shape: list[Expr] = []
    for extent in map(context.resolve, alloc.shape):
        bound = bound_outside(extent, kernel.root, context.facts)
        if bound is None:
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
    for user in users_of(alloc.buffer):
        if not isinstance(user, stir.OrderOp):
            use_version(user, versions, index)
    replace_value(alloc.buffer, versions)
    erase(alloc)
    assert isinstance(versions.owner, tirx.AllocOp)
    return versions.owner


def keep_own_part(alloc: tirx.AllocOp, accesses: Sequence[Access], kernel: LaunchNest) -> tirx.AllocOp:
    """Shrink a buffer of which each thread uses its own elements alone to just those."""
    if not accesses or not can_have_versions(alloc.buffer):
        return alloc
    places = [list(access.indices) for access in accesses]
    for access, place in zip(accesses, places):
        if access.op.lanes:
            lane = access.loops[-1].var
            place[:] = [index.substitute({lane: LANE.expr}) for index in place]
    facts = [access.facts.with_range(LANE, ZERO, const(max(access.op.lanes, 1))) for access in accesses]
    shape = list(alloc.shape)
    for axis in range(len(shape)):
        indices = _without_thread_offset([place[axis] for place in places], kernel)
        if indices is None:
            continue
        indices = _without_gaps(indices, facts)
        extent = _extent(indices, facts)
        if extent is None:
            continue
        shape[axis] = const(extent)
        for place, index in zip(places, indices):
            place[axis] = index
    for access, place in zip(accesses, places):
        access.op.set_exprs(place)
    return redeclare(alloc, Emitter.before(alloc), buffers.scope_of(alloc.buffer), shape)


def _without_thread_offset(indices: list[Expr], kernel: LaunchNest) -> list[Expr] | None:
    """None unless all have the same offset, which depends on the thread alone."""
    threads = {loop.var for loop in kernel.threads}
    parts = [index.partition(threads) for index in indices]
    offset = parts[0][0]
    if offset == 0 or not offset.vars <= threads or any(other != offset for other, _ in parts):
        return None
    return [rest for _, rest in parts]


def _extent(indices: Sequence[Expr], facts: Sequence[Facts]) -> int | None:
    """A constant that is above all the indices, if there is one and none may be negative."""
    bounds = [own.bounds(index) for index, own in zip(indices, facts)]
    highest = max(high for _, high in bounds)
    if any(low < 0 for low, _ in bounds) or highest == math.inf:
        return None
    return int(highest) + 1


def _without_gaps(indices: list[Expr], facts: Sequence[Facts]) -> list[Expr]:
    """Close up the first stride that steps over other threads' elements."""
    strides = {coefficient for index in indices for coefficient in index.terms.values() if coefficient > 1}
    for stride in sorted(strides):
        parts = [index.split_multiple(stride) for index in indices]
        width = _extent([low for _, low in parts], facts)
        if width is not None and width < stride:
            return [simplify(high * width + low, own) for (high, low), own in zip(parts, facts)]
    return indices


def declared_in(kernel: LaunchNest, buffer: SSAValue) -> bool:
    return isinstance(buffer.owner, tirx.AllocOp) and kernel.root.is_ancestor(buffer.owner)
