"""Recognizes the loop nests that copy a box of a tensor to a tile of shared memory."""

from __future__ import annotations

from collections.abc import Sequence
from typing import NamedTuple

from xdsl.ir import SSAValue

from xtir.dialects import tirx
from xtir.dialects.core import buffers
from xtir.dialects.gpux.hopper import LONGEST_BOX, MOST_BOX_AXES
from xtir.dialects.index import ZERO, Expr, Facts, Var, simplify
from xtir.dialects.index.expr import flat_index, product
from xtir.dialects.kernels.rewriting import find
from xtir.dialects.support.errors import XtirError
from xtir.dialects.support.names import name_of
from xtir.passes.analysis.accesses import Access, Analysis, conditions_in
from xtir.passes.analysis.async_copies import source_of

_ROW_ALIGNMENT = 16


class BoxCopy(NamedTuple):
    """What lies outside the tensor is stored as zero."""

    store: tirx.StoreOp
    source: SSAValue
    shape: list[Expr]
    """That of the tensor, with some of its neighbouring axes taken as one."""
    corner: list[Expr]
    box: list[int]


def _merged(shape: list[Expr], indices: list[Expr], variable: Var, facts: Facts) -> None:
    """Make one axis of those from the first to the last that a loop moves along."""
    moved = [axis for axis, index in enumerate(indices) if variable in index.vars]
    if len(moved) > 1:
        span = slice(moved[0], moved[-1] + 1)
        indices[span] = [simplify(flat_index(indices[span], shape[span]), facts)]
        shape[span] = [product(shape[span])]


def _refusal(problem: str, loop: tirx.ForOp) -> XtirError:
    remedy = "without the annotation, bind its loops to threads"
    return XtirError(f"a bulk copy needs {problem}; {remedy}", loop)


def _load_and_store(loops: Sequence[tirx.ForOp], analysis: Analysis) -> tuple[Access, Access]:
    outer = loops[0]
    stores = find(outer, tirx.StoreOp)
    load = source_of(stores[0].value) if len(stores) == 1 else None
    if len(loops) != 2 or load is None or load.lanes or find(outer, tirx.CheckIndexOp):
        raise _refusal("two loops that only copy elements, or zeros, with indices that are proved", outer)
    if not all(loop.is_canonical and 0 < (loop.stop.constant or 0) <= LONGEST_BOX for loop in loops):
        raise _refusal(f"loops of a constant length up to {LONGEST_BOX}", outer)
    write = analysis.access(stores[0])
    if not buffers.scope_of(write.buffer).startswith("shared") or buffers.scope_of(load.buffer) != "global":
        raise _refusal("to go from global to shared memory", outer)
    if len(write.context.guards) > len(analysis.at(outer).guards):
        raise _refusal("to store each element of its tile", outer)
    return analysis.access(load), write


def box_copy(outer: tirx.ForOp) -> BoxCopy:
    """Raises an `XtirError` that says why, if the nest is none."""
    analysis = Analysis(outer)
    loops = find(outer, tirx.ForOp)
    read, write = _load_and_store(loops, analysis)
    rows, columns = loops
    name = name_of(read.buffer)
    shape = [read.context.resolve(extent) for extent in buffers.shape_of(read.op.buffer)]
    indices = [read.context.resolve(index) for index in read.op.exprs]
    for loop in loops:
        _merged(shape, indices, loop.var, write.facts)
    corner = [index.substitute({rows.var: ZERO, columns.var: ZERO}) for index in indices]
    steps = [simplify(index - start, write.facts) for index, start in zip(indices, corner)]
    if [step for step in steps if step != 0] != [rows.var.expr, columns.var.expr] or steps[-1] == 0:
        raise _refusal(f"its inner loop to run along the rows of {name}, and the outer along one axis", outer)
    if len(shape) > MOST_BOX_AXES or read.loaded(corner):
        raise _refusal(f"up to {MOST_BOX_AXES} axes of {name}, and no index from data", outer)
    grain = _ROW_ALIGNMENT // buffers.dtype_of(read.buffer).bytes
    if any(simplify(length % grain, write.facts) != 0 for length in (shape[-1], corner[-1], columns.stop)):
        raise _refusal(f"the rows of {name} and of the tile to start on {_ROW_ALIGNMENT} bytes", outer)
    inside = [bound for index, extent in zip(indices, shape) for bound in (index, extent - 1 - index)]
    guards = read.context.guards[len(write.context.guards) :]
    is_exact = all(guard.exact for guard in guards)
    if not is_exact or not write.facts.assume(inside).proves_all(conditions_in(guards)):
        raise _refusal(f"to store zeros only for places outside {name}", outer)
    lengths = {rows.var.expr: rows.stop.offset, columns.var.expr: columns.stop.offset}
    assert isinstance(write.op, tirx.StoreOp)
    return BoxCopy(write.op, read.op.buffer, shape, corner, [lengths.get(step, 1) for step in steps])


def is_box_copy(outer: tirx.ForOp) -> bool:
    try:
        box_copy(outer)
    except XtirError:
        return False
    return True
