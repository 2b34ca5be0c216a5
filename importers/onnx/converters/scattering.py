"""Converts the operators that write at indices."""

from __future__ import annotations

from xtir.importers.onnx.node import Node, Value, converts, shape
from xtir.script.ir_builder import relax as R

_REDUCTIONS = {"none": "update", "add": "add", "mul": "mul", "max": "max", "min": "min", "mean": "mean"}
_WRAPS = {"linear": False, "circular": True}


@converts("Scatter", "ScatterElements")
def _scatter_elements(node: Node) -> Value:
    reduction = node.choice("reduction", "none", _REDUCTIONS)
    return R.scatter_elements(node.x, node[1], node[2], node.axis(0), reduction)


@converts("ScatterND")
def _scatter_nd(node: Node) -> Value:
    return R.scatter_nd(node.x, node[1], node[2], node.choice("reduction", "none", _REDUCTIONS))


@converts("TensorScatter")
def _tensor_scatter(node: Node) -> Value:
    starts = node[2] if node.has_input(2) else R.zeros(shape(node.x)[:1], "int64")
    return R.scatter_windows(node.x, starts, node[1], node.axis(-2), node.choice("mode", "linear", _WRAPS))
