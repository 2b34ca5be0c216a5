"""Converts the operators that make tensors from attributes and shapes."""

from __future__ import annotations

import math
from dataclasses import replace

import numpy as np

from xtir.dialects.index import Expr
from xtir.dialects.support import dtypes
from xtir.dialects.support.errors import XtirError
from xtir.importers.common.late_sizes import bound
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
    extents = node.extents(0, "shape")
    fill = node.attr("value", None)
    if fill is None:
        return R.full(extents, 0.0)
    return R.full(extents, R.const(fill.data.reshape(())))


def _counted_range(node: Node) -> Value:
    """The length is found by the running model."""
    dtype = node.x.ty.dtype
    is_float = dtypes.named(dtype).is_float
    wide = "int64" if not is_float else "float64" if dtype == "float64" else "float32"
    start, limit, delta = (R.reshape(node[number], []).astype(wide) for number in range(3))
    if is_float:
        count = R.ceil((limit - start).astype("float64") / delta.astype("float64")).astype("int64")
    else:
        count = -R.floor_divide(start - limit, delta)
    count = R.where(R.equal(delta, 0), -1, R.maximum(count, 0))
    (length,) = bound(count, "the length of a Range, whose delta must not be 0,")
    return (R.arange(length, dtype="int64").astype(wide) * delta + start).astype(dtype)


def _known_scalar(node: Node, number: int) -> Size | float | None:
    """A float that is a whole number becomes an integer."""
    if dtypes.named(node.x.ty.dtype).is_float or number == 2:
        known = node.known(number)
        value = None if known is None or known.size != 1 else known.item()
        return int(value) if isinstance(value, float) and value.is_integer() else value
    return node.scalar(number, ("start", "limit")[number])


@converts("Range")
def _range(node: Node) -> Value:
    start, limit, delta = (_known_scalar(node, number) for number in range(3))
    if start is None or limit is None or delta is None or isinstance(delta, Expr):
        return _counted_range(node)
    kinds = {type(start), type(limit), type(delta)}
    if Expr in kinds and float in kinds:
        return _counted_range(node)
    if isinstance(limit, Expr) and start == 0 and delta > 0:
        limit = node.late.at_least_zero(limit)
    return R.arange(start, limit, delta, node.x.ty.dtype)


@converts("EyeLike")
def _eye_like(node: Node) -> Value:
    diagonal = node.attr("k", 0)
    dtype = node.dtype("dtype", node.x.ty.dtype)
    return R.eye(*shape(node.x), diagonal, dtype)


@converts("OneHot")
def _one_hot(node: Node) -> Value:
    """The third input has the values for off and for on. A negative index counts from the end."""
    (depth,) = replace(node, inputs=[node[1].astype("int64")]).extents(0, "depth")
    indices = node.x.astype("int64")
    nonnegative_indices = R.where(indices < 0, indices + _size_as_scalar(depth), indices)
    off_and_on = node[2]
    is_on = R.one_hot(nonnegative_indices, 1, 0, depth, node.attr("axis", -1))
    return R.take(off_and_on, is_on, axis=0, mode="clip")
