"""The primitive that computes indices ahead of time."""

from __future__ import annotations

from collections import Counter

from xdsl.ir import SSAValue

from xtir.dialects import stir, tirx
from xtir.dialects.core.indexed import var
from xtir.dialects.index import Call, Expr
from xtir.dialects.index.expr import Atom
from xtir.dialects.kernels.emitter import Emitter
from xtir.dialects.sched import Primitives
from xtir.dialects.support import dtypes
from xtir.schedule.core.errors import ScheduleError, describe
from xtir.schedule.core.lookups import statement_of
from xtir.schedule.core.step import Step, primitive
from xtir.schedule.primitives.checks.stages import Stage
from xtir.schedule.primitives.edits.buffers import block_over, declare, whole
from xtir.schedule.primitives.edits.nests import emit_over


def _outermost_calls(load: tirx.LoadOp) -> list[Call]:
    """The divisions, minima and maxima in its indices that are not inside another."""
    monomials = [monomial for index in load.exprs for monomial in index.terms]
    return [atom for monomial in monomials for atom in monomial if isinstance(atom, Call)]


def _follows_from_axes(call: Call, block: stir.BlockOp) -> bool:
    axes = {axis.var for axis in block.axes}
    is_computed = any(block.is_ancestor(variable.value.owner) for variable in call.vars - axes)
    return bool(call.vars & axes) and not is_computed


def _look_up(load: tirx.LoadOp, call: Call, table: SSAValue, axes: list[stir.Axis]) -> None:
    emitter = Emitter.before(load)
    entry = emitter.value(tirx.LoadOp.get(table, [axis.var.expr - axis.start for axis in axes]))
    replacements: dict[Atom, Expr] = {call: var(emitter.op("arith.index_cast", entry, to=dtypes.INDEX)).expr}
    load.set_exprs([index.map_atoms(replacements.get) for index in load.exprs])


@primitive(Primitives.cache_index, moves=True)
def cache_index(step: Step, block: stir.BlockOp, storage_scope: str, cse_thresh: int) -> list[stir.BlockOp]:
    """Computes the divisions, minima and maxima in the indices of a block's inputs ahead, into tables.

        B[i] = A[i // 4]    ->    index_var_0[i] = i // 4    # "index_0", returned
                                  B[i] = A[index_var_0[i]]

    Only those that occur at least `cse_thresh` times get a table. An index from a table is checked when it
    is used, and later steps know nothing of it.
    """
    stage = Stage(block)
    loads = [read.op for read in stage.facts.inputs if isinstance(read.op, tirx.LoadOp) and not read.op.lanes]
    counts = Counter(call for load in loads for call in _outermost_calls(load))
    chosen = [call for call in counts if counts[call] >= cse_thresh and _follows_from_axes(call, block)]
    if not chosen or not storage_scope:
        raise ScheduleError(
            f"needs a storage scope, and an index of {describe(block)} that is worth a table", block
        )
    chosen.sort(key=lambda call: -len(list(call.expr.calls())))

    home = stage.scope.regions[0].block
    facts = stage.facts.analysis.inside(block.body).facts
    before = Emitter.before(statement_of(block, home))
    tables: list[stir.BlockOp] = []
    for number, call in enumerate(chosen):
        used = [axis for axis in block.axes if axis.var in call.vars]
        shape = [axis.extent for axis in used]
        low, high = facts.bounds(call.expr)
        dtype = dtypes.INT32 if max(-low, high) < 1 << 31 else dtypes.INT64
        table = declare(f"index_var_{number}", loads[0].buffer, stage.scope, storage_scope, shape, dtype)
        fill, point, body = block_over(f"index_{number}", shape, block)
        value = body.index(call.expr.substitute({axis.var: at + axis.start for axis, at in zip(used, point)}))
        body.add(tirx.StoreOp.get(body.op("arith.index_cast", value, to=dtype.value), table, point))
        emit_over(fill, whole(shape), stage.analysis.inside(home), before, keep_units=True)
        tables.append(fill)
        for load in loads:
            if call in _outermost_calls(load):
                _look_up(load, call, table, used)
    return tables
