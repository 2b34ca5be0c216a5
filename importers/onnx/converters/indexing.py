"""Converts the operators that take parts of a tensor."""

from __future__ import annotations

from collections.abc import Sequence
from itertools import accumulate, pairwise

from xtir.dialects.index import ONE, ZERO, Expr, const, maximum
from xtir.dialects.relax import sizes
from xtir.importers.common.shapes import expect
from xtir.importers.onnx.node import Node, Value, converts, shape, unsupported
from xtir.script.ir_builder import relax as R

_OPEN_END = (1 << 31) - 1
"""Some exporters write this for the end of an axis, and ONNX Runtime reads it so."""


@converts("Gather")
def _gather(node: Node) -> Value:
    return R.take(node.x, node[1], node.attr("axis", 0))


@converts("GatherElements")
def _gather_elements(node: Node) -> Value:
    return R.gather_elements(node.x, node[1], node.attr("axis", 0))


@converts("GatherND")
def _gather_nd(node: Node) -> Value:
    return R.gather_nd(node.x, node[1], node.attr("batch_dims", 0))


@converts("Trilu")
def _triangle(node: Node) -> Value:
    triangle = R.triu if node.attr("upper", 1) else R.tril
    return triangle(node.x, node.scalar(1, "k", 0))


def _split_by_lengths(x: Value, axis: int, lengths: Sequence[Expr]) -> list[Value]:
    """The lengths must add up to the extent. If that depends on the sizes, each call checks it."""
    for length in lengths:
        expect(length, f"the length {sizes.show(length)} of a part must not be negative")
    boundaries = list(accumulate(lengths, initial=ZERO))
    total = boundaries[-1]
    extents = shape(x)
    if extents[axis] != total:
        extents[axis] = total
        x = R.match_cast(x, R.Tensor(extents))

    parts: list[Value] = []
    for start, end in pairwise(boundaries):
        parts.append(R.strided_slice(x, [axis], [start], [end], assume_inbound=True))
    return parts


@converts("Split")
def _split(node: Node) -> list[Value]:
    axis = node.axis(0)
    lengths = node.values(1, "split", None)
    if lengths is not None:
        return _split_by_lengths(node.x, axis, [const(length) for length in lengths])
    if len(node.outputs) > 1:
        return list(R.split(node.x, len(node.outputs), axis))
    return [node.x]


def _backward_start(start: Expr, extent: Expr) -> Expr:
    """ONNX moves a start before the axis to its first element, where Python would take nothing."""
    is_never_before_axis = sizes.holds(start + 1)
    if is_never_before_axis:
        return start
    is_always_before_axis = sizes.holds(-start - sizes.BEYOND)
    if is_always_before_axis:
        return ZERO
    return maximum(start, -maximum(extent, ONE))


@converts("Slice")
def _slice(node: Node) -> Value:
    starts = node.values(1, "starts")
    ends = node.values(2, "ends")
    axes = node.values(3, "axes", list(range(len(starts))))
    steps = node.values(4, "steps", [1] * len(starts))
    extents = shape(node.x)
    rank = len(extents)
    # Lists of unequal lengths, and axes that do not exist, are left for strided_slice to report.
    for number, (axis, step, start, end) in enumerate(zip(axes, steps, starts, ends)):
        if isinstance(step, Expr):
            raise unsupported("a step that depends on symbolic sizes")
        if step < 0 and -rank <= axis < rank:
            starts[number] = _backward_start(const(start), extents[axis])
        elif end == _OPEN_END:
            ends[number] = sizes.BEYOND
    return R.strided_slice(node.x, axes, starts, ends, steps)
