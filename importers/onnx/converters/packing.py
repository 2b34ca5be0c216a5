"""Converts `Pack` and `Unpack`, which go between small codes and the words that store them."""

from __future__ import annotations

from typing import NamedTuple

from xtir.dialects.index import Expr, const
from xtir.dialects.support import dtypes
from xtir.dialects.support.errors import XtirError
from xtir.importers.common.shapes import expect
from xtir.importers.onnx.node import Node, Value, converts, shape
from xtir.script.ir_builder import relax as R


class _Digits(NamedTuple):
    """So many digits of one radix make a number. The first is the least significant."""

    radix: int
    length: int

    @property
    def bits(self) -> int:
        return (self.radix**self.length - 1).bit_length()

    def _powers(self) -> Value:
        return R.const([self.radix**place for place in range(self.length)], "int64")

    def joined(self, digits: Value) -> Value:
        """The numbers along the last axis. Zeros complete the last one."""
        *outer, extent = shape(digits)
        count = extent.ceildiv(self.length)
        whole = R.nn.pad(digits, [0] * (2 * len(outer) + 1) + [count * self.length - extent])
        return R.sum(R.reshape(whole, [*outer, count, self.length], True) * self._powers(), -1)

    def split(self, numbers: Value, count: Expr) -> Value:
        """The first `count` digits along the last axis."""
        *outer, extent = shape(numbers)
        digits = R.expand_dims(numbers, -1) // self._powers() % self.radix
        flat = R.reshape(digits, [*outer, extent * self.length], True)
        return R.strided_slice(flat, [-1], [0], [count], assume_inbound=True)


def _group(node: Node) -> _Digits:
    if ("bits" in node.attributes) == ("radix" in node.attributes):
        raise XtirError("either bits, or radix and group_size, must be given")
    if "bits" in node.attributes:
        group = _Digits(2 ** min(max(node.attr("bits"), 0), 9), 1)
    else:
        group = _Digits(node.attr("radix"), node.attr("group_size"))
    if not 2 <= group.radix <= 256 or not 0 < group.length < 63 or group.radix**group.length >= 1 << 63:
        raise XtirError("a code must have 2 to 256 values, and a group must fit in 63 bits")
    return group


def _swapped(node: Node, x: Value) -> Value:
    """With the node's axis and the last one exchanged."""
    order = list(range(x.ty.ndim))
    axis = node.axis(-1)
    order[axis], order[-1] = order[-1], order[axis]
    return R.permute_dims(x, order)


@converts("Pack")
def _pack(node: Node) -> Value:
    group, dtype = _group(node), node.dtype("output_type", "uint8")
    numbers = group.joined(_swapped(node, node.x).astype("int64"))
    bits = _Digits(2, group.bits).split(numbers, shape(numbers)[-1] * group.bits)
    return _swapped(node, _Digits(2, dtypes.named(dtype).bits).joined(bits).astype(dtype))


@converts("Unpack")
def _unpack(node: Node) -> Value:
    group, word = _group(node), _Digits(2, dtypes.named(node.x.ty.dtype).bits)
    (count,) = map(const, node.extents(1, "count"))
    words = _swapped(node, node.x).astype("int64")
    bit_count = count.ceildiv(group.length) * group.bits
    spare_words = shape(words)[-1] - bit_count.ceildiv(word.length)
    for condition in (spare_words, -spare_words):
        expect(condition, "Unpack needs just the words that its count of codes takes")
    numbers = _Digits(2, group.bits).joined(word.split(words, bit_count))
    return _swapped(node, group.split(numbers, count).astype("uint8"))
