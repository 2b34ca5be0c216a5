"""Finds the loops of a nest that the executor can run all at once, as array axes, with the same result.

That is so when the nest touches each written buffer at one place only, and the loops that the place
depends on give it a different element each time. Iterations then meet only through the other loops,
which keep their order. The interpreter checks "a different element each time" on the actual numbers.
"""

from __future__ import annotations

from dataclasses import dataclass

from xdsl.ir import SSAValue

from xtir.dialects import buffers, dtypes, stir, tirx
from xtir.dialects.index import Expr
from xtir.dialects.rewriting import walk
from xtir.dialects.tirx.memory import root_buffer


@dataclass
class Batch:
    together: list[tirx.ForOp]
    in_order: list[tirx.ForOp]
    innermost: tirx.ForOp
    places: list[tuple[Expr, ...]]
    """The written elements, in terms of the loops."""


def plan(outermost: tirx.ForOp) -> Batch | None:
    nest = [outermost]
    while isinstance(inner := nest[-1].body.first_op, tirx.ForOp) and inner is nest[-1].body.last_op:
        nest.append(inner)
    variables = {loop.var for loop in nest}
    ops = walk(nest[-1].body)
    if any(loop.is_lockstep or not variables.isdisjoint(e.vars) for loop in nest for e in loop.exprs):
        return None
    for op in ops:
        if isinstance(op, tirx.ForOp | tirx.WhileOp | tirx.CallOp | tirx.PlaceOp | buffers.ShapeOp) or any(
            map(dtypes.lanes, op.result_types)
        ):
            return None
    bindings = {axis.var: axis.binding for op in ops if isinstance(op, stir.BlockOp) for axis in op.axes}
    written = {root_buffer(op.buffer) for op in ops if isinstance(op, tirx.StoreOp)}
    places: dict[SSAValue, tuple[SSAValue, tuple[Expr, ...]]] = {}
    for op in ops:
        if isinstance(op, tirx.AccessOp) and (root := root_buffer(op.buffer)) in written:
            place = op.buffer, tuple(e.substitute(bindings) for e in op.exprs)
            if op.lanes or places.setdefault(root, place) != place:
                return None
    used = {frozenset(v for index in indices for v in index.vars) for _, indices in places.values()}
    if len(used) != 1 or any(outermost.is_ancestor(v.value.owner) for v in next(iter(used)) - variables):
        return None
    together = [loop for loop in nest if loop.var in next(iter(used))]
    in_order = [loop for loop in nest if loop not in together]
    return (
        Batch(together, in_order, nest[-1], [indices for _, indices in places.values()]) if together else None
    )
