"""Converts the operators that choose elements by their values."""

from __future__ import annotations

from xtir.dialects.index import const
from xtir.dialects.relax import sizes
from xtir.importers.common.shapes import expect
from xtir.importers.onnx.node import Node, Value, converts, shape
from xtir.script.ir_builder import relax as R
from xtir.script.ir_builder.sizes import to_size


@converts("TopK")
def _top_k(node: Node) -> list[Value]:
    axis = node.axis(-1)
    k = to_size(node.scalar(1, "k"))
    result_shape = shape(node.x)
    message = f"TopK needs k, {sizes.show(k)}, to be from 0 to {sizes.show(result_shape[axis])}"
    expect(k, message)
    expect(result_shape[axis] - k, message)
    result_shape[axis] = k
    if k == const(0):
        return [R.zeros(result_shape, node.x.ty.dtype), R.zeros(result_shape, "int64")]
    parts = R.topk(node.x, k, axis, "both", node.attr("largest", 1), "int64")
    if k.terms or shape(node.x)[axis].terms:
        # The checks have shown that k is the smaller, which later operators should know.
        return [R.match_cast(part, R.Tensor(result_shape, part.ty.dtype)) for part in parts]
    return list(parts)
