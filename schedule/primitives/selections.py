"""`rfactor` for reductions that keep the best of their elements, as argmax does.

Which of several equally good elements wins depends on their order, and so does what follows a NaN. So the
partial results decide only where one of them is strictly the best. Elsewhere the row is reduced again, in
order.
"""

from __future__ import annotations

from collections.abc import Sequence

from xdsl.ir import SSAValue

from xtir.dialects import dtypes, edits, stir, tirx
from xtir.dialects.buffers import dtype_of
from xtir.dialects.emitter import Emitter
from xtir.dialects.index import ONE, ZERO, Expr
from xtir.dialects.rewriting import find
from xtir.passes.analysis.reductions import Selection


def _compare(selection: Selection, relation: str, a: SSAValue, b: SSAValue, emitter: Emitter) -> SSAValue:
    dtype = dtype_of(selection.key.buffer)
    if dtype.is_float:
        return emitter.op("arith.cmpf", a, b, predicate=relation if relation == "uno" else f"o{relation}")
    return emitter.op("arith.cmpi", a, b, predicate=("" if relation == "eq" else selection.sign) + relation)


def keep_nans(selection: Selection, partial: stir.BlockOp, keys: SSAValue) -> None:
    """Make the partial key NaN for good once it meets one."""
    if dtype_of(keys).is_float:
        store = [op for op in find(partial, tirx.StoreOp) if op.buffer is keys][-1]
        twin = Selection.of(partial)
        assert twin is not None
        emitter = Emitter.before(store)
        unordered = _compare(selection, "uno", twin.old, twin.term, emitter)
        key = emitter.op(
            "arith.select", unordered, emitter.constant(float("nan"), dtype_of(keys)), store.value
        )
        edits.set_operand(store, 1, key)


def combine(
    selection: Selection, places: Sequence[tuple[SSAValue, Sequence[Expr], SSAValue]], body: Emitter
) -> None:
    """One step over the partial results. `places` has each output, its element and its partial result."""
    olds = [body.value(tirx.LoadOp.get(buffer, indices)) for buffer, indices, _ in places]
    key = selection.stores.index(selection.key)
    better = _compare(selection, "ge" if selection.greatest else "le", places[key][2], olds[key], body)
    chosen = [body.op("arith.select", better, new, old) for (_, _, new), old in zip(places, olds)]
    for (buffer, indices, _), value in zip(places, chosen):
        body.add(tirx.StoreOp.get(value, buffer, indices))


def count_rivals(
    selection: Selection, best: SSAValue, partial: SSAValue, count: SSAValue, body: Emitter
) -> None:
    """Add one for a partial key that is the best, and two for a NaN."""
    one = body.cast(_compare(selection, "eq", best, partial, body), dtypes.BOOL, dtypes.INT64)
    if dtype_of(selection.key.buffer).is_float:
        one = body.op(
            "arith.select",
            _compare(selection, "uno", best, partial, body),
            body.constant(2, dtypes.INT64),
            one,
        )
    body.add(
        tirx.StoreOp.get(
            body.op("arith.addi", body.value(tirx.LoadOp.get(count, [ZERO])), one), count, [ZERO]
        )
    )


def new_count(body: Emitter) -> SSAValue:
    count = body.value(tirx.AllocOp.get("rivals", dtypes.INT64, [ONE], "local"))
    body.add(tirx.StoreOp.get(body.constant(0, dtypes.INT64), count, [ZERO]))
    return count


def if_undecided(count: SSAValue, body: Emitter) -> Emitter:
    rivals = body.value(tirx.LoadOp.get(count, [ZERO]))
    undecided = body.op("arith.cmpi", rivals, body.constant(1, dtypes.INT64), predicate="ne")
    return body.into(body.add(tirx.IfOp.get(undecided)).then_body)
