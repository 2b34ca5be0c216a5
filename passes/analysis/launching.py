"""Gives bound loops whose threads work together their meaning, by launching them."""

from __future__ import annotations

from xdsl.dialects.func import FuncOp

from xtir.dialects import stir, tirx
from xtir.dialects.core import buffers
from xtir.dialects.index import simplify_conditions
from xtir.dialects.kernels.emitter import Emitter
from xtir.dialects.kernels.rewriting import canonicalize, clone, erase, find, move, substitute
from xtir.dialects.support.errors import XtirError
from xtir.dialects.support.names import name_of
from xtir.dialects.tirx.intrinsics import BLOCK_AXES
from xtir.passes.analysis.accesses import Analysis, users_of
from xtir.passes.analysis.cooperation import (
    cooperates,
    exchanged_buffer,
    first_collective,
    reduced_across,
    thread_loops,
)
from xtir.passes.analysis.threads import bound_loops, is_bound, kernel_roots, same_axis_around


def _kernels_to_launch(function: FuncOp) -> list[tirx.ForOp]:
    roots = [root for root in kernel_roots(function) if any(not p.is_lockstep for p in thread_loops(root))]
    return [root for root in roots if cooperates(root)]


def _refuse_virtual_exchanges(function: FuncOp) -> None:
    for loop in find(function, tirx.ForOp):
        if loop.thread is None or is_bound(loop) or first_collective(loop) is None:
            continue
        buffer = exchanged_buffer(loop)
        if buffer is not None and not loop.is_ancestor(buffer.owner):
            raise XtirError(
                f"virtual threads cannot wait for each other, and those of {loop.label} pass values through "
                f"{name_of(buffer)}; write a serial loop on each side of the barrier",
                loop,
            )


def _adopt(alloc: tirx.AllocOp, root: tirx.ForOp) -> None:
    """Each block has its own shared and local buffers, wherever they are declared."""
    users = users_of(alloc.buffer)
    views = [op for op in users if isinstance(op, tirx.ViewOp | tirx.ReshapeOp)]
    orders = [op for op in users if isinstance(op, stir.OrderOp)]
    accesses = [op for op in users if op not in views and op not in orders]
    homes = [root, *(loop for loop in bound_loops(root) if loop.axis in BLOCK_AXES)]
    homes = [loop for loop in homes if all(map(loop.is_ancestor, accesses))]
    if not accesses or not homes or homes[-1].is_ancestor(alloc):
        return
    home = homes[-1]
    for order in orders:
        if order.parent is not None and not home.is_ancestor(order):
            erase(order)
    assert home.body.first_op is not None
    move([alloc, *(view for view in views if not home.is_ancestor(view))], Emitter.before(home.body.first_op))


def _share_out(loop: tirx.ForOp, outer: tirx.ForOp) -> None:
    """A loop inside another on its axis runs on the same threads."""
    emitter = Emitter.before(loop)
    facts = Analysis(loop).at(loop).facts
    position = outer.var.expr
    if not facts.proves(outer.stop - loop.stop):
        rounds = emitter.add(tirx.ForOp.get(f"{loop.label}_round", loop.stop.ceildiv(outer.stop)))
        emitter = emitter.into(rounds.body)
        position += rounds.var.expr * outer.stop
    substitute({loop.var: position})
    move(loop.body.ops, emitter.guard(simplify_conditions([loop.stop - 1 - position], facts)))
    erase(loop)


def _stays_bound(loop: tirx.ForOp) -> bool:
    """A reduction across threads is left to the passes that combine it."""
    store = reduced_across(loop)
    if store is None:
        return False
    if same_axis_around(loop) or cooperates(loop):
        raise XtirError(
            f"the threads of {loop.label} run together, and all update one element of "
            f"{name_of(store.buffer)}; combine their values with T.thread_allreduce, "
            "or give the reduction a bound loop of its own",
            store,
        )
    return True


def _launch(root: tirx.ForOp, function: FuncOp) -> None:
    loops = [loop for loop in thread_loops(root) if not loop.is_lockstep]
    reductions = [loop for loop in loops if _stays_bound(loop)]
    for alloc in find(function, tirx.AllocOp):
        if not buffers.scope_of(alloc.buffer).startswith("global"):
            _adopt(alloc, root)
    for loop in loops:
        if any(reduction.is_ancestor(loop) for reduction in reductions):
            continue
        canonicalize(loop)
        if outer := same_axis_around(loop):
            _share_out(loop, outer[0])
        else:
            loop.set_kind("launch", loop.axis)


def launch_cooperating_threads(function: FuncOp) -> None:
    _refuse_virtual_exchanges(function)
    for root in _kernels_to_launch(function):
        _launch(root, function)


def as_launched(function: FuncOp) -> FuncOp:
    """The function as the reference executor takes it. It is copied if the pass would change it."""
    _refuse_virtual_exchanges(function)
    if not _kernels_to_launch(function):
        return function
    copy = clone(function)
    launch_cooperating_threads(copy)
    return copy
