"""`sort`, `argsort` and `topk`. Their order depends on data, so each is a call of a kernel with a heap."""

from __future__ import annotations

import math
from functools import cache
from typing import Any

from xtir.dialects.support.errors import ScriptError
from xtir.passes.manager.module import PrimFunc
from xtir.script.ir_builder.base import IRBuilder
from xtir.script.ir_builder.relax import calls
from xtir.script.ir_builder.relax.annotations import Tensor
from xtir.script.ir_builder.relax.expr import Var
from xtir.script.ir_builder.relax.frames import value_of
from xtir.script.ir_builder.relax.operators import FUNCTIONS, make_tuple
from xtir.script.ir_builder.tirx import buffers, statements
from xtir.script.ir_builder.tirx import expr as scalars
from xtir.script.ir_builder.tirx.expr import PrimExpr, binary, choice

_NODE, _SIZE, _CHILD, _HELD = range(4)
"""The places of the variables in a row's state."""


def _precedes(data: Any, row: PrimExpr, first: PrimExpr, second: PrimExpr, descending: bool) -> PrimExpr:
    """Equal elements keep their order, and a NaN counts as the largest."""
    low, high = data[row, first], data[row, second]
    if descending:
        low, high = high, low
    is_less = (low < high) | ((low == low) & (high != high))
    is_greater = (high < low) | ((high == high) & (low != low))
    return is_less | (~is_greater & (first < second))


def _sift_down(data: Any, heap: Any, state: Any, row: PrimExpr, descending: bool) -> None:
    node, size, child, held = (state[row, place] for place in (_NODE, _SIZE, _CHILD, _HELD))
    with statements.While(node * 2 + 1 < size):
        state[row, _CHILD] = node * 2 + 1
        sibling = binary("min", child + 1, size - 1)
        prefers_sibling = _precedes(data, row, heap[row, sibling], heap[row, child], descending)
        state[row, _CHILD] = choice("select", prefers_sibling, sibling, child)
        with statements.If(_precedes(data, row, heap[row, child], heap[row, node], descending)):
            with statements.Then():
                state[row, _HELD] = heap[row, node]
                heap[row, node] = heap[row, child]
                heap[row, child] = held
                state[row, _NODE] = child
            with statements.Else():
                state[row, _NODE] = size


@cache
def _kernel(dtype: str, descending: bool) -> PrimFunc:
    """The positions of the first `count` elements of each row, in O(length + count log length) steps."""
    rows, length, count = (scalars.Var(name, "int64") for name in ("rows", "length", "count"))
    with IRBuilder() as builder, statements.prim_func(is_private=True):
        statements.func_name("argsort")
        data = buffers.arg("data", buffers.Buffer((rows, length), dtype))
        positions = buffers.arg("positions", buffers.Buffer((rows, count), "int64"))
        heap = IRBuilder.name("heap", buffers.decl_buffer((rows, length), "int64"))
        state = IRBuilder.name("state", buffers.decl_buffer((rows, 4), "int64"))
        with statements.serial(rows) as outer, statements.sblock("row"):
            row = IRBuilder.name("row", statements.axis.spatial(rows, outer))
            with statements.serial(length) as place:
                heap[row, place] = place
            with statements.serial(length // 2) as step:
                state[row, _NODE] = length // 2 - 1 - step
                state[row, _SIZE] = length
                _sift_down(data, heap, state, row, descending)
            with statements.serial(count) as rank:
                positions[row, rank] = heap[row, 0]
                heap[row, 0] = heap[row, length - 1 - rank]
                state[row, _NODE] = 0
                state[row, _SIZE] = length - 1 - rank
                _sift_down(data, heap, state, row, descending)
    return builder.get()


def _positions(data: object, axis: int, descending: bool, most: int | None = None) -> Var:
    x = Var.of(value_of(data))
    if not isinstance(x.ty, Tensor) or not isinstance(axis, int) or not -x.ty.ndim <= axis < x.ty.ndim:
        raise ScriptError(f"sorting needs a tensor with an axis {axis}, not {x.ty}")
    order = list(range(x.ty.ndim))
    order[axis], order[-1] = order[-1], order[axis]
    is_last = order == sorted(order)
    moved = x if is_last else FUNCTIONS["permute_dims"](x, order)
    *outer, length = moved.ty.shape
    count = length if most is None else binary("min", length, most)
    rows = math.prod(outer)
    flat = FUNCTIONS["reshape"](moved, [rows, length], allowzero=True)
    found = calls.call_tir(_kernel(x.ty.dtype, bool(descending)), [flat], Tensor([rows, count], "int64"))
    found = FUNCTIONS["reshape"](found, [*outer, count], allowzero=True)
    return found if is_last else FUNCTIONS["permute_dims"](found, order)


def argsort(data: object, axis: int = -1, descending: bool = False, dtype: str = "int32") -> Var:
    """The positions that sort an axis. Equal elements keep their order, and a NaN counts as the largest."""
    return _positions(data, axis, descending).astype(dtype)


def sort(x: object, axis: int = -1, descending: bool = False) -> Var:
    return FUNCTIONS["gather_elements"](x, _positions(x, axis, descending), axis)


def topk(
    data: object,
    k: int = 1,
    axis: int = -1,
    ret_type: str = "both",
    largest: bool = True,
    dtype: str = "int32",
) -> Var:
    """The first `k` of `sort` and of `argsort`, or all for a `k` below 1. `ret_type` may pick one."""
    if ret_type not in ("both", "values", "indices"):
        raise ScriptError(f'ret_type must be "both", "values" or "indices", not {ret_type!r}')
    positions = _positions(data, axis, largest, k if k >= 1 else None)
    if ret_type == "indices":
        return positions.astype(dtype)
    values = FUNCTIONS["gather_elements"](data, positions, axis)
    return values if ret_type == "values" else make_tuple(values, positions.astype(dtype))


NAMES = {function.__name__: function for function in (sort, argsort, topk)}
