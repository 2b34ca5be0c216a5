"""The types in which a node computes, where those are wider than its inputs."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import replace

from xtir.dialects.relax.stages import accumulator
from xtir.dialects.support import dtypes
from xtir.importers.onnx.node import Converter, Node, Value
from xtir.script.ir_builder import relax as R


def is_float(x: Value) -> bool:
    return dtypes.of_tensors(x.ty.dtype).is_float


def holds_integers(dtype: str) -> bool:
    """Whether a type is one of integers, of any width."""
    return "int" in dtype


def as_result(x: Value, dtype: str) -> Value:
    """`x` in the type of a node's result. Unlike a Cast, this need not round to 16 bits."""
    if x.ty.dtype == dtype:
        return x
    return R.demote(x, dtype)


def at_least_float32(x: Value) -> Value:
    """A number beside `x` takes its type, and 16 bits would round that number or lose it."""
    dtype = accumulator(dtypes.of_tensors(x.ty.dtype)).name
    if x.ty.dtype == dtype:
        return x
    return x.astype(dtype)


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
