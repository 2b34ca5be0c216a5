"""Converts the rarer functions of numbers, of their bits and of matrices."""

from __future__ import annotations

from xtir.importers.onnx.node import Node, Value, converts, dtype_name
from xtir.script.ir_builder import relax as R


@converts("Expm1")
def _expm1(node: Node) -> Value:
    return R.expm1(node.x)


@converts("Log1p")
def _log1p(node: Node) -> Value:
    return R.log1p(node.x)


@converts("LogCumSumExp")
def _log_cumulative_sum(node: Node) -> Value:
    return R.logcumsumexp(node.x, node.axis(0))


@converts("Det")
def _determinant(node: Node) -> Value:
    return R.det(node.x)


@converts("BitCast")
def _bit_cast(node: Node) -> Value:
    return R.bitcast(node.x, dtype_name(node.attr("to")))
