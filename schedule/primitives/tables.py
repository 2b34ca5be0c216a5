"""The primitive that computes indices ahead of time."""

from __future__ import annotations

from collections import Counter

from xtir.dialects import dtypes, stir, tirx
from xtir.dialects.emitter import Emitter
from xtir.dialects.index import Call
from xtir.dialects.indexed import var
from xtir.dialects.sched import Primitives
from xtir.schedule.core.errors import ScheduleError, describe
from xtir.schedule.core.lookups import statement_of
from xtir.schedule.core.step import Step, primitive
from xtir.schedule.primitives.checks.stages import Stage
from xtir.schedule.primitives.edits.buffers import block_over, declare, whole
from xtir.schedule.primitives.edits.nests import emit_over


@primitive(Primitives.cache_index, moves=True)
def cache_index(step: Step, block: stir.BlockOp, storage_scope: str, cse_thresh: int) -> list[stir.BlockOp]:
    """Computes the divisions, minima and maxima in the indices of a block's inputs ahead, into tables.

        B[i] = A[i // 4]    ->    index_var_0[i] = i // 4    # "index_0", returned
                                  B[i] = A[index_var_0[i]]

    Only those that occur at least `cse_thresh` times get a table. An index from a table is checked when it
    is used, and later steps know nothing of it.
    """
    stage, axes = Stage(block), block.axes
    loads = [a.op for a in stage.facts.inputs if isinstance(a.op, tirx.LoadOp) and not a.op.lanes]
    counts = Counter(
        atom
        for load in loads
        for index in load.exprs
        for monomial in index.terms
        for atom in monomial
        if isinstance(atom, Call) and any(axis.var in atom.vars for axis in axes)
        if not any(block.is_ancestor(v.value.owner) for v in atom.vars - {axis.var for axis in axes})
    )
    chosen = [call for call in counts if counts[call] >= cse_thresh]
    if not chosen or not storage_scope:
        raise ScheduleError(
            f"needs a storage scope, and an index of {describe(block)} that is worth a table", block
        )
    home, facts = stage.scope.regions[0].block, stage.facts.analysis.inside(block.body).facts
    before, tables = Emitter.before(statement_of(block, home)), []
    for number, call in enumerate(sorted(chosen, key=lambda call: -len(list(call.expr.calls())))):
        used = [axis for axis in axes if axis.var in call.vars]
        shape, (low, high) = [axis.extent for axis in used], facts.bounds(call.expr)
        dtype = dtypes.INT32 if max(-low, high) < 1 << 31 else dtypes.INT64
        table = declare(f"index_var_{number}", loads[0].buffer, stage.scope, storage_scope, shape, dtype)
        fill, point, body = block_over(f"index_{number}", shape, block)
        value = body.index(call.expr.substitute({axis.var: p + axis.start for axis, p in zip(used, point)}))
        body.add(tirx.StoreOp.get(body.op("arith.index_cast", value, to=dtype.value), table, point))
        emit_over(fill, whole(shape), stage.analysis.inside(home), before, keep_units=True)
        tables.append(fill)
        for load in (load for load in loads if any(call in m for index in load.exprs for m in index.terms)):
            emitter = Emitter.before(load)
            entry = emitter.value(tirx.LoadOp.get(table, [axis.var.expr - axis.start for axis in used]))
            index = var(emitter.op("arith.index_cast", entry, to=dtypes.INDEX)).expr
            load.set_exprs([e.map_atoms({call: index}.get) for e in load.exprs])  # pyright: ignore[reportArgumentType]
    return tables
