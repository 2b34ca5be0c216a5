"""`rfactor` for reductions that keep the best of their elements, as argmax does.

Which of several equally good elements wins depends on their order, and so does what follows a NaN. So the
partial results decide only where one of them is strictly the best. Elsewhere the row is reduced again, in
order.
"""

from __future__ import annotations

from collections.abc import Sequence
from typing import NamedTuple

from xdsl.ir import SSAValue

from xtir.dialects import stir, tirx
from xtir.dialects.core import edits
from xtir.dialects.core.buffers import dtype_of
from xtir.dialects.index import ONE, ZERO, Expr
from xtir.dialects.kernels.emitter import Emitter
from xtir.dialects.kernels.rewriting import find
from xtir.dialects.support import dtypes
from xtir.passes.analysis.reductions import Selection


class Output(NamedTuple):
    """An element that a reduction writes, and one partial result for it."""

    buffer: SSAValue
    indices: Sequence[Expr]
    partial: SSAValue


def _compare(selection: Selection, relation: str, a: SSAValue, b: SSAValue, emitter: Emitter) -> SSAValue:
    if dtype_of(selection.key.buffer).is_float:
        return emitter.op("arith.cmpf", a, b, predicate=f"o{relation}")
    if relation == "eq":
        return emitter.op("arith.cmpi", a, b, predicate=relation)
    return emitter.op("arith.cmpi", a, b, predicate=selection.sign + relation)


def keep_nans(selection: Selection, partial: stir.BlockOp, keys: SSAValue) -> None:
    """Make the partial key NaN for good once it meets one."""
    if not dtype_of(keys).is_float:
        return
    store = [op for op in find(partial, tirx.StoreOp) if op.buffer is keys][-1]
    twin = Selection.of(partial)
    assert twin is not None
    emitter = Emitter.before(store)
    unordered = emitter.op("arith.cmpf", twin.old, twin.term, predicate="uno")
    nan = emitter.constant(float("nan"), dtype_of(keys))
    edits.set_operand(store, 1, emitter.op("arith.select", unordered, nan, store.value))


def combine(selection: Selection, outputs: Sequence[Output], body: Emitter) -> None:
    """One step over the partial results."""
    olds = [body.value(tirx.LoadOp.get(output.buffer, output.indices)) for output in outputs]
    key = selection.stores.index(selection.key)
    relation = "ge" if selection.greatest else "le"
    better = _compare(selection, relation, outputs[key].partial, olds[key], body)
    chosen = [body.op("arith.select", better, output.partial, old) for output, old in zip(outputs, olds)]
    for output, value in zip(outputs, chosen):
        body.add(tirx.StoreOp.get(value, output.buffer, output.indices))


def count_rivals(
    selection: Selection, best: SSAValue, partial: SSAValue, count: SSAValue, body: Emitter
) -> None:
    """Add one for a partial key that is the best, and two for a NaN."""
    gain = body.cast(_compare(selection, "eq", best, partial, body), dtypes.BOOL, dtypes.INT64)
    if dtype_of(selection.key.buffer).is_float:
        unordered = body.op("arith.cmpf", best, partial, predicate="uno")
        gain = body.op("arith.select", unordered, body.constant(2, dtypes.INT64), gain)
    so_far = body.value(tirx.LoadOp.get(count, [ZERO]))
    body.add(tirx.StoreOp.get(body.op("arith.addi", so_far, gain), count, [ZERO]))


def new_count(body: Emitter) -> SSAValue:
    count = body.value(tirx.AllocOp.get("rivals", dtypes.INT64, [ONE], "local"))
    body.add(tirx.StoreOp.get(body.constant(0, dtypes.INT64), count, [ZERO]))
    return count


def if_undecided(count: SSAValue, body: Emitter) -> tirx.IfOp:
    rivals = body.value(tirx.LoadOp.get(count, [ZERO]))
    undecided = body.op("arith.cmpi", rivals, body.constant(1, dtypes.INT64), predicate="ne")
    return body.add(tirx.IfOp.get(undecided))
