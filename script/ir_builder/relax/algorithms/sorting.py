"""Sorts along an axis, and searches in what is sorted."""

from __future__ import annotations

from functools import partial
from typing import Any

from xtir.dialects.index import Expr, minimum
from xtir.dialects.index.expr import product
from xtir.dialects.relax import sizes
from xtir.dialects.relax.stages import accumulator, axis_of, has_shape, holding, one_of
from xtir.script.ir_builder import tirx as T
from xtir.script.ir_builder.relax.algorithms.heaps import Entry, Heap, is_less
from xtir.script.ir_builder.relax.algorithms.procedures import (
    Buffer,
    Local,
    block,
    call_procedure,
    checking,
    described,
    typed,
    when,
)
from xtir.script.ir_builder.relax.expr import Var
from xtir.script.ir_builder.relax.operators import FUNCTIONS, make_tuple
from xtir.script.ir_builder.sizes import to_size
from xtir.script.ir_builder.tirx.expr import PrimExpr


def precedes(first: Entry, second: Entry, *, descending: bool) -> PrimExpr:
    """For entries of a value and its position. Equal values keep their order."""
    low, high = (second[0], first[0]) if descending else (first[0], second[0])
    return is_less(low, high) | (~is_less(high, low) & (first[1] < second[1]))


def _first_of_rows(data: Buffer, values: Buffer, positions: Buffer, *, descending: bool) -> None:
    """A heap holds the best so far. Most elements of a long row are only compared with the worst of those."""
    rows, length = data.shape
    count = values.shape[1]
    with block("row", rows) as (row,), when(count > 0):
        heap = Heap([values, positions], [row], partial(precedes, descending=descending))
        with T.serial(count) as place:
            heap[place] = [data[row, place], place]
        heap.arrange(count)
        worst = Local("worst", values[row, 0], data.dtype)
        with T.serial(count, length) as place:
            value = T.bind(data[row, place])
            low, high = (worst.value, value) if descending else (value, worst.value)
            with when(~(high <= low)), when(is_less(low, high)):
                heap.sink([value, place], 0, count)
                worst.value = values[row, 0]
        heap.sort(count)


def _sorted(name: str, data: object, axis: int, descending: bool, most: Expr | None = None) -> list[Var]:
    """The first `most` values along an axis, and their positions."""
    with checking(name):
        x = described("data", data)
        axis = axis_of(x, axis)
    order = list(range(x.ndim))
    order[axis], order[-1] = order[-1], order[axis]

    def swapped(tensor: Any) -> Var:
        return tensor if axis == x.ndim - 1 else FUNCTIONS["permute_dims"](tensor, order)

    *outer, length = [x.shape[number] for number in order]
    count = length if most is None else sizes.simplified(minimum(length, most))
    rows = product(outer)
    wide = accumulator(x.dtype).name
    flat = FUNCTIONS["reshape"](swapped(data), [rows, length], allowzero=True).astype(wide)
    results = {"values": typed([rows, count], wide), "positions": typed([rows, count], "int64")}
    found = call_procedure(name, partial(_first_of_rows, descending=descending), {"data": flat}, results)
    values, positions = (
        swapped(FUNCTIONS["reshape"](part, [*outer, count], allowzero=True)) for part in found
    )
    return [values.astype(x.dtype.name), positions]


def argsort(data: object, axis: int = -1, descending: bool = False, dtype: str = "int32") -> Var:
    """The positions that sort an axis. Equal elements keep their order, and a NaN counts as the largest."""
    _, positions = _sorted("argsort", data, axis, descending)
    return positions.astype(dtype)


def sort(x: object, axis: int = -1, descending: bool = False) -> Var:
    values, _ = _sorted("sort", x, axis, descending)
    return values


def topk(
    data: object,
    k: int | PrimExpr | Expr = 1,
    axis: int = -1,
    ret_type: str = "both",
    largest: bool = True,
    dtype: str = "int32",
) -> Var:
    """The first `k` of `sort` and of `argsort`, or all for a constant `k` below 1. `ret_type` picks one."""
    with checking("topk"):
        one_of("ret_type", ret_type, "both", "values", "indices")
        most = to_size(k)
    takes_all = not most.terms and most.offset < 1
    values, positions = _sorted("topk", data, axis, largest, None if takes_all else most)
    if ret_type == "values":
        return values
    positions = positions.astype(dtype)
    return positions if ret_type == "indices" else make_tuple(values, positions)


def _bisect(sequences: Buffer, values: Buffer, positions: Buffer, *, right: bool) -> None:
    *outer, length = sequences.shape
    with block("search", *values.shape) as place:
        value = T.bind(values[tuple(place)])
        low, high = Local("low", 0), Local("high", length)
        with T.While(low.value < high.value):
            middle = T.bind((low.value + high.value) // 2)
            element = T.bind(sequences[*place[: len(outer)], middle])
            goes_after = T.bind(~is_less(value, element) if right else is_less(element, value))
            low.value = T.Select(goes_after, middle + 1, low.value)
            high.value = T.Select(goes_after, high.value, middle)
        positions[tuple(place)] = low.value


def searchsorted(sorted_sequence: object, values: object, right: bool = False) -> Var:
    """How many elements of its row are below each value, or with `right` not above it.

    The leading axes of `values` choose the row, which lies along the last axis of `sorted_sequence`.
    """
    with checking("searchsorted"):
        rows, wanted = described("sorted_sequence", sorted_sequence), described("values", values)
        holding("numbers", rows, wanted)
        last_axis = axis_of(rows, -1)
        has_shape(rows, [*wanted.shape[:last_axis], rows.shape[last_axis]])
    operands = {"sequences": sorted_sequence, "values": values}
    results = {"positions": typed(wanted.shape, "int64")}
    return call_procedure("searchsorted", partial(_bisect, right=right), operands, results)


NAMES = {function.__name__: function for function in (sort, argsort, topk, searchsorted)}
