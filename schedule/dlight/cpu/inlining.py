"""Decides which stages are computed where they are read."""

from __future__ import annotations

from xtir.dialects import buffers, stir, tirx
from xtir.dialects.rewriting import enclosing, find, walk
from xtir.dialects.sched.handles import SBlockRV
from xtir.passes.analysis.accesses import Analysis, is_temporary
from xtir.schedule.dlight.cpu.contraction import readings
from xtir.schedule.dlight.cpu.scheduler import CACHED_BYTES, CPUScheduler
from xtir.schedule.dlight.strides import cost_of, count

_COPY = 2
_SHORTEST_VECTOR = 8
_CHEAP = 4
"""Two loads, an operation and the store: about what keeping the result costs."""
_HIDDEN = 64
"""So many instructions an element are done in the time that main memory takes."""
_LARGEST_BODY = 2000


def _pads_outer_axes(block: stir.BlockOp, store: tirx.StoreOp) -> bool:
    """A copy with a border around whole vectors. Its readers test for that once for each tile."""
    tests = [e for test in find(block, tirx.TestOp) for e in test.exprs]
    shape, loads = buffers.shape_of(store.buffer), find(block, tirx.LoadOp)
    is_copy = len(loads) == 1 and not any(
        op.name.startswith(("arith.", "math.")) and op.operands for op in walk(block)
    )
    if not tests or not is_copy or not shape or shape[-1].offset < _SHORTEST_VECTOR:
        return False
    is_plain = not any(any(e.calls()) for e in (*tests, *loads[0].exprs))
    return (
        is_plain
        and loads[0].exprs[-1:] == store.exprs[-1:]
        and not any(e.vars & store.exprs[-1].vars for e in tests)
    )


def inline_if_cheap(scheduler: CPUScheduler, block: SBlockRV) -> bool:
    """Inline a stage unless that repeats real work, or puts divisions in a contraction's inner loop."""
    op = scheduler.op(block)
    stores = find(op, tirx.StoreOp)
    if len(stores) != 1 or not is_temporary(stores[0].buffer):
        return False
    analysis = Analysis(op)
    reads = [access for access in analysis.accesses_to(stores[0].buffer) if not access.writes]
    distinct = {(read.op.parent, read.op.exprs): read for read in reads}.values()
    consumers = {enclosing(read.op, stir.BlockOp) for read in reads}
    if any(consumer is None or cost_of(consumer) > _LARGEST_BODY for consumer in consumers):
        return False
    uses, elements = sum(count(read.loops) for read in distinct), count(analysis.at(op).loops)
    if uses > elements:
        indices = [index for access in analysis.accesses(op) for index in access.indices]
        contracts = any(readings(consumer) for consumer in consumers if consumer is not None)
        plain = not find(op, tirx.IfOp) and not any(any(index.calls()) for index in indices)
        sources = {load.buffer for load in find(op, tirx.LoadOp)}
        if contracts and any(c and sources & {*stir.block_buffers(c, "reads")} for c in consumers):
            return False  # as in `x @ x.T`, whose two operands could then not be told apart
        is_cheap = plain and cost_of(op) <= (_COPY if contracts else _CHEAP)
        is_far = elements * buffers.dtype_of(stores[0].buffer).bytes > CACHED_BYTES
        is_stencil = len(consumers) == 1 and len(distinct) > 1 and not any(c and c.init for c in consumers)
        is_hidden = plain and is_far and is_stencil and uses * cost_of(op) <= _HIDDEN * elements
        is_cheap = is_cheap or (not contracts and (is_hidden or _pads_outer_axes(op, stores[0])))
        if op.init is not None or not scheduler.choose("inline", int(is_cheap), (0, 1)):
            return False
    return scheduler.tries(scheduler.sch.compute_inline, block)
