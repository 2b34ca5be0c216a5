"""Converts reductions and scans."""

from __future__ import annotations

from collections.abc import Callable
from functools import partial

from xtir.importers.onnx.converters.precision import as_result, widened
from xtir.importers.onnx.node import Node, Value, converts
from xtir.script.ir_builder import relax as R


def _l1_norm(x: Value, axes: list[int]) -> Value:
    return R.sum(R.abs(x), axes, keepdims=True)


def _sum_of_squares(x: Value, axes: list[int]) -> Value:
    return R.sum(R.square(x), axes, keepdims=True)


def _l2_norm(x: Value, axes: list[int]) -> Value:
    return R.sqrt(_sum_of_squares(widened(x), axes))


def _log_sum(x: Value, axes: list[int]) -> Value:
    return R.log(R.sum(widened(x), axes, keepdims=True))


def _log_sum_exp(x: Value, axes: list[int]) -> Value:
    """The largest element is subtracted first, if it is finite, so that no exponential overflows."""
    wide = widened(x)
    largest = R.max(wide, axes, keepdims=True)
    shift = R.where(R.isfinite(largest), largest, 0)
    total = R.sum(R.exp(wide - shift), axes, keepdims=True)
    return R.log(total) + shift


_REDUCTIONS: dict[str, Callable[[Value, list[int]], Value]] = {
    "ReduceSum": partial(R.sum, keepdims=True),
    "ReduceMean": partial(R.mean, keepdims=True),
    "ReduceMax": partial(R.max, keepdims=True),
    "ReduceMin": partial(R.min, keepdims=True),
    "ReduceProd": partial(R.prod, keepdims=True),
    "ReduceL1": _l1_norm,
    "ReduceL2": _l2_norm,
    "ReduceSumSquare": _sum_of_squares,
    "ReduceLogSum": _log_sum,
    "ReduceLogSumExp": _log_sum_exp,
}
"""Each keeps the reduced axes, and may give a wider type than its input's."""
_POSITIONS = {"ArgMax": R.argmax, "ArgMin": R.argmin}
_SCANS = {"CumSum": R.cumsum, "CumProd": R.cumprod}


def _reduced_axes(node: Node) -> list[int]:
    axes = node.constants(1, "axes", [])
    if axes:
        return axes
    if node.attr("noop_with_empty_axes", 0):
        return []
    return list(range(node.x.ty.ndim))


@converts(*_REDUCTIONS)
def _reduce(node: Node) -> Value:
    axes = _reduced_axes(node)
    reduced = _REDUCTIONS[node.op_type](node.x, axes)
    result = as_result(reduced, node.x.ty.dtype)
    if node.attr("keepdims", 1):
        return result
    return R.squeeze(result, axes)


@converts(*_POSITIONS)
def _position_of_extreme(node: Node) -> Value:
    find_first = _POSITIONS[node.op_type]
    axis = node.axis(0)
    keepdims = node.attr("keepdims", 1)
    if not node.attr("select_last_index", 0):
        return find_first(node.x, axis, keepdims)
    last_index = node.x.ty.shape[axis] - 1
    distance_from_end = find_first(R.flip(node.x, axis), axis, keepdims)
    return R.subtract(last_index, distance_from_end)


@converts(*_SCANS)
def _scan(node: Node) -> Value:
    scan = _SCANS[node.op_type]
    (axis,) = node.constants(1, "axis")
    exclusive = node.attr("exclusive", 0)
    if not node.attr("reverse", 0):
        return scan(node.x, axis, exclusive=exclusive)
    flipped_result = scan(R.flip(node.x, axis), axis, exclusive=exclusive)
    return R.flip(flipped_result, axis)
