"""Converts the operators that take parts of a tensor."""

from __future__ import annotations

from collections.abc import Sequence
from itertools import accumulate, pairwise

from xtir.dialects.index import ONE, ZERO, Expr, const, maximum
from xtir.dialects.relax import sizes
from xtir.importers.common.late_sizes import bound
from xtir.importers.common.shapes import expect
from xtir.importers.onnx.node import Node, Size, Value, converts, shape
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


def _stepped(x: Value, axis: int, start: Size, end: Size, step: Expr) -> Value:
    """A slice whose step is not a constant. Its elements are gathered."""
    extent, first, last, stride = (
        R.reshape(R.shape_to_tensor([size]), []) for size in (shape(x)[axis], start, end, step)
    )
    first, last = (R.where(place < 0, place + extent, place) for place in (first, last))
    back = (stride < 0).astype("int64")
    first = R.minimum(R.maximum(first, 0), extent - back)
    last = R.minimum(R.maximum(last, -back), extent - back)
    count = R.where(R.equal(stride, 0), -1, R.maximum(-R.floor_divide(first - last, stride), 0))
    (length,) = bound(count, "the length of a Slice, whose step must not be 0,")
    return R.take(x, R.arange(length, dtype="int64") * stride + first, axis)


@converts("Slice")
def _slice(node: Node) -> Value:
    starts = node.values(1, "starts")
    ends = node.values(2, "ends")
    axes = node.constants(3, "axes", list(range(len(starts))))
    steps = node.values(4, "steps", [1] * len(starts))
    x = node.x
    rank = x.ty.ndim
    # Lists of unequal lengths, and axes that do not exist, are left for strided_slice to report.
    for number, (axis, step, start, end) in enumerate(zip(axes, steps, starts, ends)):
        if isinstance(step, Expr):
            x = _stepped(x, axis, start, end, step)
            starts[number], ends[number], steps[number] = 0, sizes.BEYOND, 1
        elif step < 0 and -rank <= axis < rank:
            starts[number] = _backward_start(const(start), shape(x)[axis])
        elif end == _OPEN_END:
            ends[number] = sizes.BEYOND
    return R.strided_slice(x, axes, starts, ends, steps)
