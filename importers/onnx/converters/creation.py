"""Converts the operators that make tensors from attributes and shapes."""

from __future__ import annotations

import math

import numpy as np

from xtir.dialects.support.errors import XtirError
from xtir.importers.onnx.node import Node, Size, Value, converts, shape, unsupported
from xtir.script.ir_builder import relax as R


def _size_as_scalar(size: Size) -> Value:
    return R.reshape(R.shape_to_tensor([size]), [])


@converts("Shape")
def _shape(node: Node) -> Value:
    start = node.attr("start", 0)
    end = node.attr("end", None)
    return R.shape_to_tensor(shape(node.x)[start:end])


@converts("Size")
def _size(node: Node) -> Value:
    return _size_as_scalar(math.prod(shape(node.x)))


@converts("Constant")
def _constant(node: Node) -> Value:
    """The name of its one attribute gives the type: `value` for a tensor, `value_floats` and so on."""
    if not node.attributes:
        raise XtirError("it has no value")
    name, value = next(iter(node.attributes.items()))
    if "string" in name or "sparse" in name:
        raise unsupported(f"the attribute {name}")
    if name == "value":
        return value
    dtype = "float32" if "float" in name else "int64"
    return R.const(np.array(value, dtype))


@converts("ConstantOfShape")
def _constant_of_shape(node: Node) -> Value:
    extents = node.values(0, "shape")
    fill = node.attr("value", None)
    if fill is None:
        return R.full(extents, 0.0)
    return R.full(extents, R.const(fill.data.reshape(())))


@converts("Range")
def _range(node: Node) -> Value:
    start = node.scalar(0, "start")
    limit = node.scalar(1, "limit")
    delta = node.scalar(2, "delta")
    return R.arange(start, limit, delta, node.x.ty.dtype)


@converts("EyeLike")
def _eye_like(node: Node) -> Value:
    diagonal = node.attr("k", 0)
    dtype = node.dtype("dtype", node.x.ty.dtype)
    return R.eye(*shape(node.x), diagonal, dtype)


@converts("OneHot")
def _one_hot(node: Node) -> Value:
    """The third input has the values for off and for on. A negative index counts from the end."""
    depth = node.scalar(1, "depth")
    if isinstance(depth, float):
        depth = int(depth)
    indices = node.x.astype("int64")
    nonnegative_indices = R.where(indices < 0, indices + _size_as_scalar(depth), indices)
    off_and_on = node[2]
    is_on = R.one_hot(nonnegative_indices, 1, 0, depth, node.attr("axis", -1))
    return R.take(off_and_on, is_on, axis=0, mode="clip")
