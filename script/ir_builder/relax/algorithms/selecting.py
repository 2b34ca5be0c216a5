"""Operators whose results have as many elements as the data decide."""

from __future__ import annotations

from functools import partial
from typing import Any

from xtir.dialects.index.expr import product
from xtir.dialects.relax import sizes
from xtir.dialects.relax.stages import accumulator, axis_of, replaced
from xtir.script.ir_builder import tirx as T
from xtir.script.ir_builder.relax.algorithms.heaps import Entry, Heap, is_less
from xtir.script.ir_builder.relax.algorithms.procedures import (
    Buffer,
    Local,
    block,
    call_procedure,
    checking,
    described,
    scratch,
    typed,
    when,
)
from xtir.script.ir_builder.relax.algorithms.scattering import scatter_elements
from xtir.script.ir_builder.relax.algorithms.sorting import argsort
from xtir.script.ir_builder.relax.expr import Var
from xtir.script.ir_builder.relax.operators import FUNCTIONS, bind_sizes, make_tuple
from xtir.script.ir_builder.tirx.expr import PrimExpr


def counted(counts: Var) -> PrimExpr:
    """The sum of a tensor, as a size."""
    (size,) = bind_sizes(FUNCTIONS["sum"](counts.astype("int64"))).ty.values
    return size


def _list_places(mask: Buffer, places: Buffer) -> None:
    with block("nonzero", 1):
        found = Local("found", 0)
        with T.grid(1, *mask.shape) as (_, *place), when(mask[tuple(place)]):
            for axis, index in enumerate(place):
                places[axis, found.value] = index.astype("int64")
            found.value += 1


def nonzero(x: Any) -> Var:
    """The indices of the elements other than zero, with a row for each axis. A scalar counts as a vector."""
    with checking("nonzero"):
        rank = described("x", x).ndim
    mask = (x if rank else FUNCTIONS["flatten"](x)).astype("bool")
    results = {"places": typed([max(rank, 1), counted(mask)], "int64")}
    return call_procedure("nonzero", _list_places, {"mask": mask}, results)


def _row_precedes(rows: Buffer, first: Entry, second: Entry) -> PrimExpr:
    """Compares by the first element that differs. Equal rows have neither precede."""
    verdict = Local("verdict", False, "bool")
    with T.serial(rows.shape[1]) as column:
        low, high = T.bind(rows[first[0], column]), T.bind(rows[second[0], column])
        verdict.value = is_less(low, high)
        with when(verdict.value | is_less(high, low)):
            T.break_loop()
    return T.bind(verdict.value)


def _group_rows(rows: Buffer, groups: Buffer, opens_group: Buffer) -> None:
    """Gives each row the number of distinct rows below it, and marks the sorted places where that grows."""
    count = rows.shape[0]
    order = scratch("order", [count], "int64")
    with block("unique", 1):
        heap = Heap([order], [], partial(_row_precedes, rows))
        with T.serial(count) as row:
            order[row] = row
        heap.arrange(count)
        heap.sort(count)
        group = Local("group", -1)
        with T.serial(count) as rank:
            is_new = _row_precedes(rows, heap[T.max(rank - 1, 0)], heap[rank])
            opens_group[rank] = is_new | (rank == 0)
            group.value += opens_group[rank].astype("int64")
            groups[order[rank]] = group.value


def unique(
    x: Any,
    sorted: bool = True,
    return_index: bool = False,
    return_inverse: bool = False,
    return_counts: bool = False,
    axis: int | None = None,
) -> Var:
    """The distinct elements, or slices along `axis`: ascending, or else as they first occur. NaNs are equal.

    A tuple adds what is asked for: where each first occurs, which one each of `x` is, and their counts.
    """
    with checking("unique"):
        data = described("x", x)
        if axis is None:
            x = FUNCTIONS["flatten"](x)
            data = described("x", x)
        axis = axis_of(data, axis or 0)
    count = data.shape[axis]
    moved = FUNCTIONS["permute_dims"](x, [axis, *replaced(range(data.ndim), axis)])
    rows = FUNCTIONS["reshape"](moved, [count, product(replaced(data.shape, axis))], allowzero=True)
    operands = {"rows": rows.astype(accumulator(data.dtype).name)}
    results = {"groups": typed([count], "int64"), "opens_group": typed([count], "bool")}
    inverse, opens_group = call_procedure("unique", _group_rows, operands, results)
    distinct = [counted(opens_group)]
    places = FUNCTIONS["arange"](count)
    beyond = FUNCTIONS["full"](distinct, sizes.BEYOND, "int64")
    firsts = scatter_elements(beyond, inverse, places, 0, "min")
    if not sorted:
        order = argsort(firsts, dtype="int64")
        firsts = FUNCTIONS["take"](firsts, order)
        inverse = FUNCTIONS["take"](argsort(order, dtype="int64"), inverse)
    parts = [FUNCTIONS["take"](x, firsts, axis)]
    if return_index:
        parts.append(firsts)
    if return_inverse:
        parts.append(inverse)
    if return_counts:
        zeros = FUNCTIONS["zeros"](distinct, "int64")
        parts.append(scatter_elements(zeros, inverse, FUNCTIONS["ones_like"](inverse), 0, "add"))
    return make_tuple(*parts) if len(parts) > 1 else parts[0]


NAMES = {function.__name__: function for function in (nonzero, unique)}
