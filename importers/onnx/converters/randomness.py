"""Converts the operators that draw random numbers."""

from __future__ import annotations

import hashlib

from xtir.dialects.relax.stages import accumulator
from xtir.dialects.support import dtypes
from xtir.importers.onnx.converters.precision import as_result, at_least_float32
from xtir.importers.onnx.node import Node, Size, Value, converts, shape
from xtir.script.ir_builder import IRBuilder
from xtir.script.ir_builder import relax as R
from xtir.script.ir_builder.relax.algorithms.procedures import asserted
from xtir.script.ir_builder.relax.loops import LoopFrame


def _source(node: Node) -> dict[str, object]:
    """Nodes with no seed differ by the names of their outputs. Each step of a loop draws anew."""
    text = repr(node.attr("seed", node.outputs[0]))
    seed = int.from_bytes(hashlib.sha256(text.encode()).digest()[:8], "little", signed=True)
    steps = [frame.step for frame in IRBuilder.current().frames if isinstance(frame, LoopFrame)]
    return {"seed": seed, "stream": steps}


def _shape_and_dtype(node: Node) -> tuple[list[Size], str]:
    if node.op_type.endswith("Like"):
        return list(shape(node.x)), node.dtype("dtype", node.x.ty.dtype)
    return node.attr("shape"), node.dtype("dtype", "float32")


def _fractions_like(node: Node, x: Value) -> Value:
    return R.random_uniform(shape(x), **_source(node), dtype=accumulator(dtypes.named(x.ty.dtype)).name)


@converts("RandomUniform", "RandomUniformLike")
def _uniform(node: Node) -> Value:
    extents, dtype = _shape_and_dtype(node)
    return R.random_uniform(
        extents, low=node.attr("low", 0.0), high=node.attr("high", 1.0), dtype=dtype, **_source(node)
    )


@converts("RandomNormal", "RandomNormalLike")
def _normal(node: Node) -> Value:
    extents, dtype = _shape_and_dtype(node)
    return R.random_normal(
        extents, mean=node.attr("mean", 0.0), std=node.attr("scale", 1.0), dtype=dtype, **_source(node)
    )


@converts("Bernoulli")
def _bernoulli(node: Node) -> Value:
    is_drawn = _fractions_like(node, node.x) < at_least_float32(node.x)
    return is_drawn.astype(node.dtype("dtype", node.x.ty.dtype))


@converts("Multinomial")
def _multinomial(node: Node) -> Value:
    """A draw falls in the first class whose running total exceeds it, so never in one of probability 0."""
    logits = node.x.astype("float64")
    totals = R.cumsum(R.exp(logits - R.max(logits, 1, keepdims=True)), 1)
    batch, _ = shape(logits)
    fractions = R.random_uniform([batch, node.attr("sample_size", 1)], **_source(node), dtype="float64")
    draws = fractions * R.max(totals, 1, keepdims=True)
    return R.searchsorted(totals, draws, right=True).astype(node.dtype("dtype", "int32"))


def _drops_nothing(node: Node) -> bool:
    if not node.has_input(2):
        return True
    switches = [node.known(number) for number in (1, 2) if node.has_input(number)]
    return any(switch is not None and not switch.any() for switch in switches)


@converts("Dropout")
def _dropout(node: Node) -> Value | list[Value]:
    """In inference nothing is dropped. Before opset 10, the mask has the type of the input."""
    if _drops_nothing(node):
        if not node.has_output(1):
            return node.x
        return [node.x, R.ones_like(node.x, "bool" if node.opset >= 10 else None)]
    x = at_least_float32(node.x)
    ratio = node[1].astype(x.ty.dtype) if node.has_input(1) else R.const(0.5, x.ty.dtype)
    ratio = R.reshape(R.where(node[2], ratio, 0), [])
    ratio = asserted(ratio, R.logical_and(ratio >= 0, ratio < 1), "Dropout needs a ratio from 0 up to 1")
    is_kept = _fractions_like(node, x) >= ratio
    return [as_result(x * is_kept.astype(x.ty.dtype) / (1 - ratio), node.x.ty.dtype), is_kept]
