"""Splits a loop of several statements into perfect nests, where its iterations are independent."""

from __future__ import annotations

from xdsl.ir import Operation

from xtir.dialects import tirx
from xtir.dialects.core import buffers
from xtir.dialects.kernels.emitter import Emitter
from xtir.dialects.kernels.rewriting import (
    clone,
    erase,
    find,
    is_statement,
    move,
    remove_dead_code,
    replace_value,
    users,
)
from xtir.dialects.support.names import name_of
from xtir.passes.analysis.accesses import Analysis
from xtir.passes.analysis.loops import obstacle


def _runs(loop: tirx.ForOp) -> list[list[Operation]]:
    """Its body, cut so that each inner loop stands alone."""
    runs: list[list[Operation]] = []
    for op in loop.body.ops:
        if runs and not isinstance(op, tirx.ForOp) and not isinstance(runs[-1][-1], tirx.ForOp):
            runs[-1].append(op)
        else:
            runs.append([op])
    return runs


def _stays_in(op: Operation, run: list[Operation]) -> bool:
    """Whether all that is computed from it is used up in `run`."""
    pending = [op]
    seen = {op}
    while pending:
        for user in users(*pending.pop().results):
            holder = next((own for own in run if own.is_ancestor(user)), None)
            if holder is None:
                return False
            if holder not in seen:
                seen.add(holder)
                pending.append(holder)
    return True


def _can_reload(loop: tirx.ForOp) -> bool:
    """Whether the values that pass between runs could be computed again where they are used."""
    written = set()
    for run in reversed(_runs(loop)):
        for op in reversed(run):
            written.update(store.buffer for store in find(op, tirx.StoreOp))
            is_overwritten = any(load.buffer in written for load in find(op, tirx.LoadOp))
            if op.results and is_overwritten and not _stays_in(op, run):
                return False
    return True


def _hoist(alloc: tirx.AllocOp, loop: tirx.ForOp) -> None:
    """Put the buffers of all iterations side by side, before the loop."""
    kept = [axis for axis, extent in enumerate(alloc.shape) if extent != 1]
    shape = [loop.stop, *(alloc.shape[axis] for axis in kept)]
    whole = tirx.AllocOp.get(name_of(alloc.buffer), buffers.dtype_of(alloc.buffer), shape)
    Emitter.before(loop).add(whole)
    accesses = users(alloc.buffer)
    replace_value(alloc.buffer, whole.buffer)
    erase(alloc)
    for access in accesses:
        assert isinstance(access, tirx.AccessOp)
        access.set_exprs([loop.var.expr, *(access.exprs[axis] for axis in kept)])


def _sink_values(loop: tirx.ForOp) -> None:
    """Move what comes before the only inner loop into its innermost body."""
    *values, inner = loop.body.ops
    if not isinstance(inner, tirx.ForOp) or not values:
        return
    while isinstance(only := inner.body.first_op, tirx.ForOp) and only is inner.body.last_op:
        inner = only
    assert inner.body.first_op is not None
    move(values, Emitter.before(inner.body.first_op))


def _is_in_bounds(alloc: tirx.AllocOp, analysis: Analysis) -> bool:
    return all(access.facts.proves_all(access.in_bounds) for access in analysis.accesses_to(alloc.buffer))


def distribute(loop: tirx.ForOp) -> None:
    """The loop counts from zero, and its inner loops have been distributed."""
    parts = [run for run in _runs(loop) if any(map(is_statement, run))]
    if not any(isinstance(run[0], tirx.ForOp) for run in parts) or not _can_reload(loop):
        return
    analysis = Analysis(loop)
    allocs = [op for op in loop.body.ops if isinstance(op, tirx.AllocOp)]
    if len(parts) > 1 and obstacle(analysis, loop, privatize=False) is not None:
        return
    if not all(_is_in_bounds(alloc, analysis) for alloc in allocs):
        return
    for alloc in allocs:
        _hoist(alloc, loop)
    for part in parts:
        copies: dict[Operation, Operation] = {}
        copy = Emitter.before(loop).add(clone(loop, ops=copies))
        for op in loop.body.ops:
            if is_statement(op) and op not in part:
                erase(copies[op])
        remove_dead_code(copy)
        _sink_values(copy)
    erase(loop)
