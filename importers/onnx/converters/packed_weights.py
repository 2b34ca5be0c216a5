"""Converts the operators on weights of a few bits, in blocks that share a scale. The weights stay packed."""

from __future__ import annotations

import math

from xtir.dialects.index import Expr, const
from xtir.dialects.support.errors import XtirError
from xtir.importers.onnx.converters.contributed import as_tensor, contributed, only_default, with_bias
from xtir.importers.onnx.converters.precision import as_result, at_least_float32
from xtir.importers.onnx.converters.quantization import by_blocks, dequantized, packed, unpacked
from xtir.importers.onnx.node import Node, Value, shape, unsupported
from xtir.script.ir_builder import relax as R

_ROUNDED_TOGETHER = (16, 32)


def _bits(node: Node) -> int:
    bits = node.attr("bits", 4)
    if bits not in (2, 4, 8):
        raise unsupported(f"bits={bits}")
    return bits


def _block_count(length: Expr, block_size: int) -> Expr:
    if block_size <= 0:
        raise XtirError(f"block_size must be positive, not {block_size}")
    return (length + block_size - 1) // block_size


def _zero_points(node: Node, given: Value | None, steps: Value, axis: int, block_size: int) -> Value:
    """For each of the unsigned `steps`. Bytes hold them packed, and the default is mid-range."""
    bits = _bits(node)
    if given is None:
        return R.const(1 << bits - 1, "int32")
    points: Value = given
    if given.ty.dtype == "uint8" and bits < 8:
        blocks = _block_count(shape(steps)[axis], block_size)
        points = R.unpack_bits(given, bits, blocks, axis).astype("uint8")
    return by_blocks(points, steps, axis, block_size)


@contributed(
    "MatMulNBits", attributes="K N bits block_size accuracy_level weight_prepacked", inputs=(0, 1, 2, 3, 5)
)
def _matmul(node: Node) -> Value:
    """`accuracy_level` 4 asks for activations of 8 bits. The losses that other levels allow are not taken."""
    only_default(node, weight_prepacked=0)
    depth = const(node.attr("K"))
    columns = node.attr("N")
    block_size = node.attr("block_size")
    blocks = _block_count(depth, block_size)
    dtype = node.x.ty.dtype
    if 0 in shape(node[1]):
        return with_bias(R.zeros([*shape(node.x)[:-1], columns], dtype), node.optional(5))

    data = R.reshape(node[1], [columns, blocks * (block_size * _bits(node) // 8)])
    steps = R.unpack_bits(data, _bits(node), depth)
    scales = by_blocks(R.reshape(node[2], [columns, blocks]), steps, 1, block_size)
    given = R.reshape(node[3], [columns, -1]) if node.has_input(3) else None
    weights = dequantized(steps, scales, _zero_points(node, given, steps, 1, block_size))
    together = math.gcd(block_size, depth.offset, max(_ROUNDED_TOGETHER))
    if node.attr("accuracy_level", 0) == 4 and together in _ROUNDED_TOGETHER:
        rounded = R.round_in_blocks(at_least_float32(node.x), together)
        product = as_result(R.matmul(rounded, R.permute_dims(weights)), dtype)
    else:
        product = R.matmul(node.x, R.permute_dims(as_result(weights, dtype)))
    return with_bias(product, node.optional(5))


def _dequantized_blocks(node: Node, parts: list[Value | None], axis: int, is_packed: bool) -> Value:
    """`parts` are the data, the scales and the zero points. `axis` counts from the back."""
    data, scales, zero_points = parts
    assert data is not None and scales is not None
    steps = data
    if is_packed:
        steps = unpacked(data, node.x, axis)
    elif data.ty.dtype == "uint8":
        steps = R.unpack_bits(data, _bits(node), shape(data)[-1] * (8 // _bits(node)))
    block_size = node.attr("block_size", 128) or shape(steps)[axis].offset
    if node.x.ty.dtype == "uint8":
        zero_points = _zero_points(node, zero_points, steps, axis, block_size)
    elif zero_points is not None:
        zero_points = by_blocks(zero_points, steps, axis, block_size)
    return dequantized(steps, by_blocks(scales, steps, axis, block_size), zero_points)


@contributed("GatherBlockQuantized", attributes="bits block_size gather_axis quantize_axis", inputs=range(4))
def _gather(node: Node) -> Value:
    """Only the parts that are taken are decoded. An index out of range gives zeros."""
    rank = node.x.ty.ndim
    gather_axis = range(rank)[node.attr("gather_axis", 0)]
    block_axis = range(rank)[node.attr("quantize_axis", 1)]
    if node.x.ty.dtype == "uint8" and _bits(node) < 8 and not gather_axis < block_axis == rank - 1:
        raise unsupported("packed bytes with blocks on another axis than the last, or gathered along that")
    indices = node[1].astype("int64")
    count = shape(node.x)[gather_axis]
    indices = R.where(indices < 0, indices + as_tensor(count), indices)

    def taken(x: Value | None) -> Value | None:
        return None if x is None else R.take(x, indices, gather_axis, mode="clip")

    data = packed(node.x, block_axis)
    parts = [node.x if data is None else data, node[2], node.optional(3)]
    if block_axis > gather_axis:
        result = _dequantized_blocks(node, list(map(taken, parts)), block_axis - rank, data is not None)
    else:
        result = taken(_dequantized_blocks(node, parts, block_axis - rank, data is not None))
    is_inside = R.logical_and(indices >= 0, indices < as_tensor(count))
    by_part = R.reshape(is_inside, shape(indices) + [1] * (rank - gather_axis - 1), allowzero=True)
    return as_result(R.where(by_part, result, 0), node[2].ty.dtype)
