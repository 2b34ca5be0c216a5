"""Finds the loops of a nest that the executor can run all at once, as array axes, with the same result.

That is so when the nest touches each written buffer at one place only, and the loops that the place
depends on give it a different element each time. Iterations then meet only through the other loops,
which keep their order, as do any loops inside.
The interpreter checks "a different element each time" on the actual numbers.
"""

from __future__ import annotations

from dataclasses import dataclass

from xdsl.ir import Operation, SSAValue

from xtir.dialects import stir, tirx
from xtir.dialects.core import buffers
from xtir.dialects.index import Expr
from xtir.dialects.index.expr import variables
from xtir.dialects.kernels.rewriting import users, walk
from xtir.dialects.support import dtypes
from xtir.dialects.tirx.memory import root_buffer


@dataclass
class Batch:
    together: list[tirx.ForOp]
    in_order: list[tirx.ForOp]
    innermost: tirx.ForOp
    places: list[tuple[Expr, ...]]
    """The written elements, in terms of the loops."""


def _perfect_nest(outermost: tirx.ForOp) -> list[tirx.ForOp]:
    nest = [outermost]
    while isinstance(inner := nest[-1].body.first_op, tirx.ForOp) and inner is nest[-1].body.last_op:
        nest.append(inner)
    return nest


def _is_variable(op: Operation) -> bool:
    """Whether it allocates one number, of which each iteration can have its own."""
    if not isinstance(op, tirx.AllocOp) or any(extent != 1 for extent in op.shape):
        return False
    uses = users(op.buffer)
    return all(isinstance(use, tirx.AccessOp) and all(index == 0 for index in use.exprs) for use in uses)


def _runs_on_arrays(op: Operation, outermost: tirx.ForOp) -> bool:
    if isinstance(op, tirx.ForOp):
        return not op.is_lockstep and not any(outermost.is_ancestor(size.owner) for size in op.operands)
    if isinstance(op, tirx.WhileOp | tirx.OpaqueOp | tirx.PlaceOp | buffers.ShapeOp):
        return _is_variable(op)
    return not any(map(dtypes.lanes, op.result_types))


def _written_places(ops: list[Operation]) -> list[tuple[Expr, ...]] | None:
    """The one element of each written buffer that the ops touch, or None if they touch several."""
    bindings = {axis.var: axis.binding for op in ops if isinstance(op, stir.BlockOp) for axis in op.axes}
    written = {root_buffer(op.buffer) for op in ops if isinstance(op, tirx.StoreOp)}
    written -= {op.buffer for op in ops if isinstance(op, tirx.AllocOp)}
    places: dict[SSAValue, tuple[SSAValue, tuple[Expr, ...]]] = {}
    for op in ops:
        if not isinstance(op, tirx.AccessOp) or root_buffer(op.buffer) not in written:
            continue
        place = (op.buffer, tuple(index.substitute(bindings) for index in op.exprs))
        if op.lanes or places.setdefault(root_buffer(op.buffer), place) != place:
            return None
    return [indices for _, indices in places.values()]


def plan(outermost: tirx.ForOp) -> Batch | None:
    nest = _perfect_nest(outermost)
    counters = {loop.var for loop in nest}
    for loop in nest:
        if loop.is_lockstep or not counters.isdisjoint(variables(loop.exprs)):
            return None
    ops = walk(nest[-1].body)
    if not all(_runs_on_arrays(op, outermost) for op in ops):
        return None
    places = _written_places(ops)
    if not places:
        return None
    used = set(variables(places[0]))
    if any(set(variables(place)) != used for place in places):
        return None
    if any(outermost.is_ancestor(variable.value.owner) for variable in used - counters):
        return None
    together = [loop for loop in nest if loop.var in used]
    if not together:
        return None
    in_order = [loop for loop in nest if loop not in together]
    return Batch(together, in_order, nest[-1], places)
