"""Converts activation functions."""

from __future__ import annotations

import math

from xtir.importers.onnx.converters.precision import as_result, in_float32, widened
from xtir.importers.onnx.node import Node, Value, converts, shape
from xtir.script.ir_builder import relax as R


@converts("Relu")
def _relu(node: Node) -> Value:
    return R.nn.relu(node.x)


@converts("LeakyRelu")
def _leaky_relu(node: Node) -> Value:
    return R.nn.leakyrelu(node.x, node.attr("alpha", 0.01))


@converts("PRelu")
def _parametric_relu(node: Node) -> Value:
    return R.where(node.x < 0, node.x * node[1], node.x)


@converts("ThresholdedRelu")
@in_float32
def _thresholded_relu(node: Node) -> Value:
    return R.where(node.x > node.attr("alpha", 1.0), node.x, 0)


@converts("Softplus")
def _softplus(node: Node) -> Value:
    return R.nn.softplus(node.x)


@converts("Softsign")
def _softsign(node: Node) -> Value:
    return node.x / (R.abs(node.x) + 1)


@converts("Mish")
def _mish(node: Node) -> Value:
    return node.x * R.tanh(R.nn.softplus(node.x))


@converts("Swish")
@in_float32
def _swish(node: Node) -> Value:
    return node.x * R.sigmoid(node.x * node.attr("alpha", 1.0))


@converts("Gelu")
def _gelu(node: Node) -> Value:
    gelu = node.choice("approximate", "none", {"none": R.nn.gelu, "tanh": R.nn.gelu_tanh})
    return gelu(node.x)


def _exponential_linear(x: Value, alpha: float, divisor: float = 1.0) -> Value:
    return R.where(x > 0, x, R.expm1(x / divisor) * alpha)


@converts("Elu")
@in_float32
def _elu(node: Node) -> Value:
    return _exponential_linear(node.x, node.attr("alpha", 1.0))


@converts("Celu")
@in_float32
def _celu(node: Node) -> Value:
    alpha = node.attr("alpha", 1.0)
    return _exponential_linear(node.x, alpha, divisor=alpha)


@converts("Selu")
@in_float32
def _selu(node: Node) -> Value:
    alpha = node.attr("alpha", 1.6732631921768188)
    gamma = node.attr("gamma", 1.0507010221481323)
    return _exponential_linear(node.x, alpha) * gamma


def _clipped_line(x: Value, slope: float, intercept: float) -> Value:
    return R.clip(x * slope + intercept, 0, 1)


@converts("HardSigmoid")
@in_float32
def _hard_sigmoid(node: Node) -> Value:
    return _clipped_line(node.x, node.attr("alpha", 0.2), node.attr("beta", 0.5))


@converts("HardSwish")
@in_float32
def _hard_swish(node: Node) -> Value:
    return node.x * _clipped_line(node.x, 1 / 6, 0.5)


@converts("Shrink")
def _shrink(node: Node) -> Value:
    x = widened(node.x)
    bias = node.attr("bias", 0.0)
    threshold = node.attr("lambd", 0.5)
    is_below = x < -threshold
    raised = x + bias
    lowered_or_zero = R.where(x > threshold, x - bias, 0)
    return as_result(R.where(is_below, raised, lowered_or_zero), node.x.ty.dtype)


def _hardmax(x: Value, axis: int) -> Value:
    is_largest = R.one_hot(R.argmax(x, axis), 1, 0, shape(x)[axis], axis)
    return is_largest.astype(x.ty.dtype)


_ALONG_AN_AXIS = {"Softmax": R.nn.softmax, "LogSoftmax": R.nn.log_softmax, "Hardmax": _hardmax}


@converts(*_ALONG_AN_AXIS)
def _softmax(node: Node) -> Value:
    function = _ALONG_AN_AXIS[node.op_type]
    if node.opset >= 13:
        axis = node.axis(-1)
        return function(node.x, axis)

    # Before opset 13, `axis` and all the later axes count as one.
    axis = node.axis(1)
    extents = shape(node.x)
    if axis == len(extents) - 1:
        return function(node.x, axis)
    rows = R.reshape(node.x, [*extents[:axis], math.prod(extents[axis:])], allowzero=True)
    return R.reshape(function(rows, axis), extents, allowzero=True)
