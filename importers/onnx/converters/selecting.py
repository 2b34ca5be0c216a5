"""Converts the operators that choose elements by their values."""

from __future__ import annotations

from xtir.dialects.index import const
from xtir.dialects.relax import sizes
from xtir.importers.common.shapes import expect
from xtir.importers.onnx.node import Node, Value, converts, shape
from xtir.script.ir_builder import relax as R


@converts("TopK")
def _top_k(node: Node) -> list[Value]:
    axis = node.axis(-1)
    (k,) = map(const, node.extents(1, "k") if node.has_input(1) else [node.attr("k")])
    result_shape = shape(node.x)
    message = f"TopK needs k to be at most {sizes.show(result_shape[axis])}, the extent of axis {axis}"
    expect(result_shape[axis] - k, message)
    result_shape[axis] = k
    if k == const(0):
        return [R.zeros(result_shape, node.x.ty.dtype), R.zeros(result_shape, "int64")]
    parts = R.topk(node.x, k, axis, "both", node.attr("largest", 1), "int64")
    if k.terms or shape(node.x)[axis].terms:
        # The checks have shown that k is the smaller, which later operators should know.
        return [R.match_cast(part, R.Tensor(result_shape, part.ty.dtype)) for part in parts]
    return list(parts)


@converts("NonZero")
def _nonzero(node: Node) -> Value:
    return R.nonzero(node.x)


@converts("Compress")
def _compress(node: Node) -> Value:
    """As in ONNX Runtime, a condition that is longer than the axis is cut."""
    x, axis = (node.x, node.axis(0)) if "axis" in node.attributes else (R.flatten(node.x), 0)
    condition = R.strided_slice(node[1], [0], [0], [shape(x)[axis]])
    return R.take(x, R.flatten(R.nonzero(condition)), axis)


@converts("Unique")
def _unique(node: Node) -> list[Value]:
    return list(R.unique(node.x, node.attr("sorted", 1), True, True, True, node.attr("axis", None)))


@converts("NonMaxSuppression")
def _non_max_suppression(node: Node) -> Value:
    boxes = node.x
    if node.attr("center_point_box", 0):
        centers, extents = R.split(boxes, 2, -1)
        boxes = R.concat([centers - extents / 2, centers + extents / 2], -1)
    most = node[2] if node.has_input(2) else 0
    overlap = node[3] if node.has_input(3) else 0.0
    return R.vision.all_class_non_max_suppression(boxes, node[1], most, overlap, node.optional(4))[0]


@converts("ReverseSequence")
def _reverse_sequence(node: Node) -> Value:
    return R.reverse_sequence(node.x, node[1], node.attr("time_axis", 0), node.attr("batch_axis", 1))
