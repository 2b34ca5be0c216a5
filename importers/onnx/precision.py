"""The types in which a node computes, where those are wider than its inputs."""

from __future__ import annotations

from dataclasses import replace

from xtir.dialects.relax.stages import accumulator
from xtir.dialects.support import dtypes
from xtir.importers.onnx.node import Converter, Node
from xtir.script.ir_builder import relax as R
from xtir.script.ir_builder.relax.expr import Expr


def as_result(x: Expr, dtype: str) -> Expr:
    """`x` in the type of a node's result. Unlike a Cast, this need not round to 16 bits."""
    return x if x.ty.dtype == dtype else R.demote(x, dtype)


def at_least_float32(x: Expr) -> Expr:
    """A number beside `x` takes its type, and 16 bits would round that number or lose it."""
    dtype = accumulator(dtypes.named(x.ty.dtype)).name
    return x if x.ty.dtype == dtype else x.astype(dtype)


def common_float(*values: Expr) -> str:
    """A float type of at least 32 bits that loses little of any of the values."""
    for value in values:
        dtype = dtypes.named(value.ty.dtype)
        if dtype.bits > (32 if dtype.is_float else 16):
            return "float64"
    return "float32"


def widened(x: Expr) -> Expr:
    """`x` in a float type that loses little."""
    return x.astype(common_float(x))


def in_float32(converter: Converter) -> Converter:
    """For an operator on one tensor that has floats among its attributes."""

    def convert(node: Node) -> Expr:
        result = converter(replace(node, inputs=[at_least_float32(node.x)]))
        return as_result(result, node.x.ty.dtype)

    return convert
