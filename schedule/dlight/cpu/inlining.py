"""Decides which stages are computed where they are read."""

from __future__ import annotations

from xtir.dialects import stir, tirx
from xtir.dialects.core import buffers
from xtir.dialects.kernels.rewriting import find
from xtir.dialects.sched.handles import SBlockRV
from xtir.passes.analysis.accesses import Analysis, has_calls, variables_in
from xtir.schedule.dlight.cpu.contraction import readings
from xtir.schedule.dlight.cpu.scheduler import CACHED_BYTES, CPUScheduler
from xtir.schedule.dlight.stages import Temporary
from xtir.schedule.dlight.strides import Walk, arithmetic_in, cost_of, dot_depth, estimate, size_of

_COPY = 2
_SHORTEST_VECTOR = 8
_CHEAP = 4
"""Two loads, an operation and the store: about what keeping the result costs."""
_MOST_TESTED_STEPS = 9
"""With a wider window many tiles touch the border, and a copy costs little beside their steps."""
_HIDDEN = 64
"""So many instructions an element are done in the time that main memory takes."""


def _pads_outer_axes(block: stir.BlockOp, store: tirx.StoreOp) -> bool:
    """A copy with a border around whole vectors. Its readers test for that once for each tile."""
    tests = [e for test in find(block, tirx.TestOp) for e in test.exprs]
    shape = buffers.shape_of(store.buffer)
    loads = find(block, tirx.LoadOp)
    is_copy = len(loads) == 1 and not arithmetic_in(block)
    if not tests or not is_copy or not shape or estimate(shape[-1]) < _SHORTEST_VECTOR:
        return False
    if has_calls([*tests, *loads[0].exprs]):
        return False
    return loads[0].exprs[-1:] == store.exprs[-1:] and store.exprs[-1].vars.isdisjoint(variables_in(tests))


def _divides_by_symbol(block: stir.BlockOp) -> bool:
    """In an index that it uses as a value, which `cost_of` takes to be free."""
    calls = [call for op in find(block, tirx.IndexOp) for expr in op.exprs for call in expr.calls()]
    return any(call.kind in ("floordiv", "mod") and call.rhs.terms for call in calls)


def _widest_window(consumers: list[stir.BlockOp]) -> int:
    return max(size_of(Walk.over_axes(consumer).steps) for consumer in consumers)


def _is_cheap_to_repeat(
    block: stir.BlockOp, result: Temporary, consumers: list[stir.BlockOp], contracts: bool
) -> bool:
    accesses = Analysis(block).accesses(block)
    indices = [index for access in accesses for index in access.indices]
    is_plain = not find(block, tirx.IfOp) and not has_calls(indices) and not _divides_by_symbol(block)
    cost = cost_of(block)
    if contracts:
        return is_plain and cost <= _COPY
    is_far = result.elements * buffers.dtype_of(result.store.buffer).bytes > CACHED_BYTES
    is_stencil = len(consumers) == 1 and len(result.reads) > 1 and consumers[0].init is None
    gathers = any(access.loaded(access.indices) for access in accesses)
    is_hidden = is_far and is_stencil and not gathers and result.uses * cost <= _HIDDEN * result.elements
    if is_plain and (cost <= _CHEAP or is_hidden):
        return True
    return _pads_outer_axes(block, result.store) and _widest_window(consumers) <= _MOST_TESTED_STEPS


def _shares_an_input(block: stir.BlockOp, consumers: list[stir.BlockOp]) -> bool:
    sources = {load.buffer for load in find(block, tirx.LoadOp)}
    return any(not sources.isdisjoint(stir.block_buffers(consumer, "reads")) for consumer in consumers)


def _turns_factor_of_dots(block: stir.BlockOp, result: Temporary, consumers: list[stir.BlockOp]) -> bool:
    """Weights that are laid out for dot products need the steps of the other operand in a row."""
    if all(load.exprs[-1:] == result.store.exprs[-1:] for load in find(block, tirx.LoadOp)):
        return False
    return any(dot_depth(load) for consumer in consumers for load in find(consumer, tirx.LoadOp))


def inline_if_cheap(scheduler: CPUScheduler, block: SBlockRV) -> bool:
    """Inline a stage unless that repeats real work, or puts divisions in a contraction's inner loop."""
    op = scheduler.op(block)
    result = Temporary.of(op)
    if result is None:
        return False
    consumers = result.consumers()
    if consumers is None:
        return False
    if result.is_reused:
        contracts = any(map(readings, consumers))
        if contracts and _shares_an_input(op, consumers):
            return False  # as in `x @ x.T`, whose two operands could then not be told apart
        if contracts and _turns_factor_of_dots(op, result, consumers):
            return False
        if op.init is not None or not scheduler.decide(
            "inline", _is_cheap_to_repeat(op, result, consumers, contracts)
        ):
            return False
    return scheduler.tries(scheduler.sch.compute_inline, block)
