"""Converts softmax and the normalizations. Beside 16-bit data, the parameters may be float32."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from functools import partial

import torch

from xtir.dialects.relax.stages import replaced
from xtir.importers.common.precision import at_least_float32
from xtir.importers.common.shapes import shape
from xtir.importers.torch.call import Call, Size, Value, converts, unsupported
from xtir.importers.torch.tensors import (
    cast,
    reshape,
    wide,
    with_axis,
)
from xtir.script.ir_builder import relax as R


def _softmax(function: Callable[..., Value], call: Call, x: Value, dim: int, to_float: bool) -> Value:
    return reshape(function(with_axis(cast(x, call.dtype)), dim), shape(x))


converts("_softmax")(partial(_softmax, R.nn.softmax))
converts("_log_softmax")(partial(_softmax, R.nn.log_softmax))


def _in_one_dtype(x: Value, extents: Sequence[Size], *parameters: Value | None) -> list[Value]:
    """The data and its parameters. Ones stand for those that are left out."""
    if any(own is not None and own.ty.dtype != x.ty.dtype for own in parameters):
        x = at_least_float32(x)
    dtype = x.ty.dtype
    return [x, *(R.ones(list(extents), dtype) if own is None else cast(own, dtype) for own in parameters)]


def _statistics(x: Value, axes: Sequence[int], epsilon: float, keepdims: bool = False) -> list[Value]:
    """The mean and the inverse of the deviation, which a backward pass takes."""
    x = at_least_float32(x)
    return [R.mean(x, axes, keepdims), R.rsqrt(R.variance(x, axes, keepdims) + epsilon)]


@converts("native_layer_norm")
def _layer_norm(
    call: Call, x: Value, extents: Sequence[Size], weight: Value | None, bias: Value | None, epsilon: float
) -> list[Value]:
    axes = list(range(-len(extents), 0))
    operands = _in_one_dtype(x, extents, weight, bias)
    result = R.nn.layer_norm(*operands, axes, epsilon, center=bias is not None, scale=weight is not None)
    if not call.uses(1, 2):
        return [result]
    mean, inverse_deviation = _statistics(x, axes, epsilon, keepdims=True)
    return [result, R.zeros_like(mean) if 0 in extents else mean, inverse_deviation]


def _rms_epsilon(x: Value, given: float | None) -> float:
    return torch.finfo(getattr(torch, wide(x.ty.dtype))).eps if given is None else given


@converts("rms_norm")
def _rms_norm(
    call: Call, x: Value, extents: Sequence[Size], weight: Value | None, epsilon: float | None
) -> Value:
    axes = list(range(-len(extents), 0))
    return R.nn.rms_norm(*_in_one_dtype(x, extents, weight), axes, _rms_epsilon(x, epsilon))


@converts("_fused_rms_norm")
def _rms_norm_with_factor(
    call: Call, x: Value, extents: Sequence[Size], weight: Value | None, epsilon: float | None
) -> list[Value]:
    result = _rms_norm(call, x, extents, weight, epsilon)
    if not call.uses(1):
        return [result]
    mean_square = R.mean(R.square(at_least_float32(x)), list(range(-len(extents), 0)), keepdims=True)
    return [result, R.rsqrt(mean_square + _rms_epsilon(x, epsilon))]


@converts("native_group_norm")
def _group_norm(
    call: Call,
    x: Value,
    weight: Value | None,
    bias: Value | None,
    batch: Size,
    channels: Size,
    places: Size,
    groups: int,
    epsilon: float,
) -> list[Value]:
    operands = _in_one_dtype(x, [channels], weight, bias)
    axes = list(range(2, x.ty.ndim))
    result = R.nn.group_norm(
        *operands, groups, 1, axes, epsilon, center=bias is not None, scale=weight is not None
    )
    if not call.uses(1, 2):
        return [result]
    return [result, *_statistics(reshape(x, [batch, groups, channels // groups * places]), [2], epsilon)]


def _batch_norm(
    x: Value,
    weight: Value | None,
    bias: Value | None,
    mean: Value | None,
    variance: Value | None,
    epsilon: float,
) -> Value:
    """With no `mean`, it uses the moments of the batch."""
    operands = _in_one_dtype(x, [shape(x)[1]], weight, bias, mean, variance)
    options = {"center": bias is not None, "scale": weight is not None, "training": mean is None}
    return R.nn.batch_norm(*operands, 1, epsilon, **options)[0]


@converts("_native_batch_norm_legit_no_training")
def _running_batch_norm(
    call: Call,
    x: Value,
    weight: Value | None,
    bias: Value | None,
    mean: Value,
    variance: Value,
    momentum: float,
    epsilon: float,
) -> list[Value]:
    result = _batch_norm(x, weight, bias, mean, variance, epsilon)
    if not call.uses(1, 2):
        return [result]
    if call.result.device.type == "cpu":
        return [result, *[R.zeros([0], call.dtype)] * 2]
    return [result, mean, R.rsqrt(at_least_float32(variance) + epsilon)]


@converts("_native_batch_norm_legit.no_stats")
def _training_batch_norm(
    call: Call,
    x: Value,
    weight: Value | None,
    bias: Value | None,
    training: bool,
    momentum: float,
    epsilon: float,
) -> list[Value]:
    if not training:
        raise unsupported("inference with no running statistics")
    result = _batch_norm(x, weight, bias, None, None, epsilon)
    return [result, *_statistics(x, replaced(range(x.ty.ndim), 1), epsilon)]
