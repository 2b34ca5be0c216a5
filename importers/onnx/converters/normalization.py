"""Converts normalizations."""

from __future__ import annotations

import math

from xtir.dialects.index import Expr
from xtir.dialects.support.errors import XtirError
from xtir.importers.onnx.converters.precision import as_result, common_float, in_float32, widened
from xtir.importers.onnx.node import Node, Value, converts, shape, unsupported
from xtir.script.ir_builder import relax as R

_CHANNEL_AXIS = 1


def _epsilon(node: Node) -> float:
    return node.attr("epsilon", 1e-5)


def _axes_from(first: int, x: Value) -> list[int]:
    return list(range(first, x.ty.ndim))


@converts("BatchNormalization")
def _batch_norm(node: Node) -> list[Value]:
    """The inputs are the data, scale, bias, mean and variance, which need not have one type."""
    training = node.attr("training_mode", 0)
    if node.has_output(1) and not training:
        raise unsupported("training before opset 14")
    inputs = [node[number] for number in range(5)]
    input_dtypes = {value.ty.dtype for value in inputs}
    if len(input_dtypes) > 1:
        common = common_float(*inputs)
        inputs = [value.astype(common) for value in inputs]

    # ONNX's momentum weighs the running statistics, and Relax's weighs those of the batch.
    momentum = 1 - node.attr("momentum", 0.9)
    result, running_mean, running_variance = R.nn.batch_norm(
        *inputs, _CHANNEL_AXIS, _epsilon(node), momentum=momentum, training=training
    )
    return [
        as_result(result, node.x.ty.dtype),
        as_result(running_mean, node[3].ty.dtype),
        as_result(running_variance, node[4].ty.dtype),
    ]


@converts("InstanceNormalization")
def _instance_norm(node: Node) -> Value:
    spatial_axes = _axes_from(2, node.x)
    scale = node[1]
    bias = node[2]
    return R.nn.instance_norm(node.x, scale, bias, _CHANNEL_AXIS, spatial_axes, _epsilon(node))


def _per_channel(parameter: Value, channels: Expr, groups: int) -> Value:
    """Before opset 21, a scale or a bias has one element for each group."""
    if shape(parameter) == [channels]:
        return parameter
    return R.repeat(parameter, channels // groups)


@converts("GroupNormalization")
def _group_norm(node: Node) -> Value:
    groups = node.attr("num_groups")
    channels = shape(node.x)[_CHANNEL_AXIS]
    scale = _per_channel(node[1], channels, groups)
    bias = _per_channel(node[2], channels, groups)
    spatial_axes = _axes_from(2, node.x)
    return R.nn.group_norm(node.x, scale, bias, groups, _CHANNEL_AXIS, spatial_axes, _epsilon(node))


@converts("LayerNormalization")
def _layer_norm(node: Node) -> Value | list[Value]:
    """One Relax operator, unless the scale or the bias is broadcast or the statistics are outputs."""
    x = node.x
    first_axis = node.axis(-1)
    axes = _axes_from(first_axis, x)
    scale = node[1]
    bias = node.optional(2)

    normalized_shape = shape(x)[first_axis:]
    parameters = [value for value in node.inputs[1:] if value is not None]
    is_broadcast = any(shape(parameter) != normalized_shape for parameter in parameters)
    has_statistics = node.has_output(1) or node.has_output(2)
    if is_broadcast or has_statistics:
        return _expanded_layer_norm(x, scale, bias, axes, _epsilon(node))
    if bias is None:
        # The operator takes a bias even where it does not use one.
        return R.nn.layer_norm(x, scale, scale, axes, _epsilon(node), center=False)
    return R.nn.layer_norm(x, scale, bias, axes, _epsilon(node), center=True)


def _expanded_layer_norm(
    x: Value, scale: Value, bias: Value | None, axes: list[int], epsilon: float
) -> list[Value]:
    """The result, the mean, and the inverse of the standard deviation."""
    wide = widened(x)
    mean = R.mean(wide, axes, keepdims=True)
    inverse_deviation = 1 / R.sqrt(R.variance(wide, axes, keepdims=True) + epsilon)
    result = as_result((wide - mean) * inverse_deviation, x.ty.dtype) * scale
    if bias is not None:
        result = result + bias
    return [result, mean.astype("float32"), inverse_deviation.astype("float32")]


def root_mean_square_norm(x: Value, scale: Value, axes: list[int], epsilon: float) -> list[Value]:
    """The result, and the inverse of the root."""
    wide = widened(x)
    inverse_root = 1 / R.sqrt(R.mean(R.square(wide), axes, keepdims=True) + epsilon)
    return [as_result(wide * inverse_root, scale.ty.dtype) * scale, inverse_root.astype("float32")]


@converts("RMSNormalization", "SimplifiedLayerNormalization")
def _rms_norm(node: Node) -> list[Value]:
    """The second name is ONNX Runtime's, which it writes in the default domain."""
    return root_mean_square_norm(node.x, node[1], _axes_from(node.axis(-1), node.x), _epsilon(node))


@converts("LpNormalization")
def _lp_norm(node: Node) -> Value:
    x = node.x
    axis = node.axis(-1)
    order = node.attr("p", 2)
    if order == 1:
        norm = R.sum(R.abs(x), axis, keepdims=True)
    elif order == 2:
        norm = R.sqrt(R.sum(R.square(x), axis, keepdims=True))
    else:
        raise XtirError(f"p must be 1 or 2, not {order}")
    return R.where(R.equal(norm, 0), 0, x / norm)


@converts("MeanVarianceNormalization")
@in_float32
def _mean_variance_norm(node: Node) -> Value:
    axes = node.attr("axes", [0, 2, 3])
    centered = node.x - R.mean(node.x, axes, keepdims=True)
    deviation = R.std(node.x, axes, keepdims=True)
    return centered / (deviation + node.attr("epsilon", 1e-9))


@converts("LRN")
def _local_response_norm(node: Node) -> Value:
    """The mean square of neighbouring channels is a pool over an image whose rows are the channels."""
    window = node.attr("size")
    extents = shape(node.x)
    x = widened(node.x)
    image_shape = [extents[0], 1, extents[_CHANNEL_AXIS], math.prod(extents[2:])]
    squares = R.reshape(R.square(x), image_shape, allowzero=True)
    padding = [(window - 1) // 2, 0, window // 2, 0]
    pooled = R.nn.avg_pool2d(squares, [window, 1], padding=padding, count_include_pad=True)
    mean_square = R.reshape(pooled, extents, allowzero=True)
    base = mean_square * node.attr("alpha", 1e-4) + node.attr("bias", 1.0)
    return as_result(x / base ** node.attr("beta", 0.75), node.x.ty.dtype)
