"""The types in which a node computes, where those are wider than its inputs."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import replace

from xtir.dialects.support import dtypes
from xtir.importers.common.precision import as_result as as_result
from xtir.importers.common.precision import at_least_float32 as at_least_float32
from xtir.importers.onnx.node import Converter, Node, Value


def is_float(x: Value) -> bool:
    return dtypes.of_tensors(x.ty.dtype).is_float


def holds_integers(dtype: str) -> bool:
    """Whether a type is one of integers, of any width."""
    return "int" in dtype


def common_float(*values: Value) -> str:
    """A float type of at least 32 bits that loses little of any of the values."""
    for value in values:
        dtype = dtypes.of_tensors(value.ty.dtype)
        most_bits_in_float32 = 32 if dtype.is_float else 16
        if dtype.bits > most_bits_in_float32:
            return "float64"
    return "float32"


def widened(x: Value) -> Value:
    """`x` in a float type that loses little."""
    return x.astype(common_float(x))


def in_float32(converter: Callable[[Node], Value]) -> Converter:
    """Computes in at least float32. For an operator on one tensor that has floats among its attributes."""

    def convert(node: Node) -> Value:
        wide_node = replace(node, inputs=[at_least_float32(node.x)])
        return as_result(converter(wide_node), node.x.ty.dtype)

    return convert
