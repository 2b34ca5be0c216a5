"""Converts products, normalizations and attention."""

from __future__ import annotations

import math
from functools import reduce
from typing import Any

from xtir.dialects.index import const
from xtir.dialects.support import dtypes
from xtir.importers.onnx.node import Node, converts, shape
from xtir.importers.onnx.precision import as_result, at_least_float32, common_float, in_float32, widened
from xtir.script.ir_builder import relax as R


@converts("Gemm")
def _gemm(node: Node) -> Any:
    def operand(x: Any, name: str) -> Any:
        return R.permute_dims(x, [*range(x.ty.ndim - 2), -1, -2]) if node.attr(name, 0) else x

    dtype = node.x.ty.dtype
    alpha = node.attr("alpha", 1)
    beta = node.attr("beta", 1)
    terms = [(R.matmul(operand(node.x, "transA"), operand(node[1], "transB")), alpha)]
    if node.optional(2) is not None and beta != 0:
        terms.append((node[2], beta))
    if any(factor != 1 for _, factor in terms):
        is_whole = not dtypes.named(dtype).is_float and float(alpha).is_integer() and float(beta).is_integer()
        terms = [(x if is_whole else widened(x), factor) for x, factor in terms]
    total = reduce(R.add, [x if factor == 1 else x * factor for x, factor in terms])
    return as_result(total, dtype)


@converts("MatMulInteger")
def _integer_matmul(node: Node) -> Any:
    a, b = node.x.astype("int32"), node[1].astype("int32")
    if (zero := node.optional(2)) is not None:
        a -= (R.expand_dims(zero, -1) if zero.ty.ndim == 1 and a.ty.ndim > 1 else zero).astype("int32")
    return R.matmul(a, b if node.optional(3) is None else b - node[3].astype("int32"))


@converts("Einsum")
def _einsum(node: Node) -> Any:
    return R.einsum(node.inputs, node.attr("equation"))


@converts("Dropout")
def _dropout(node: Node) -> Any:
    node.refuse(node.scalar(2, "training_mode", False) and node.scalar(1, "ratio", 0.5), "training mode")
    return [node.x, R.ones_like(node.x, "bool" if node.opset >= 10 else None)] if node.wants(1) else node.x


@converts("BatchNormalization")
def _batch_norm(node: Node) -> Any:
    training = node.attr("training_mode", 0)
    node.refuse(node.wants(1) and not training, "training before opset 14")
    inputs = [node[number] for number in range(5)]
    if len({x.ty.dtype for x in inputs}) > 1:
        inputs = [x.astype(common_float(*inputs)) for x in inputs]
    epsilon = node.attr("epsilon", 1e-5)
    momentum = 1 - node.attr("momentum", 0.9)
    results = R.nn.batch_norm(*inputs, 1, epsilon, momentum=momentum, training=training)
    return [as_result(result, like.ty.dtype) for result, like in zip(results, (node.x, node[3], node[4]))]


@converts("InstanceNormalization")
def _instance_norm(node: Node) -> Any:
    return R.nn.instance_norm(
        node.x, node[1], node[2], 1, list(range(2, node.x.ty.ndim)), node.attr("epsilon", 1e-5)
    )


@converts("GroupNormalization")
def _group_norm(node: Node) -> Any:
    groups, channels = node.attr("num_groups"), shape(node.x)[1]
    scale, bias = (
        x if shape(x) == [channels] else R.repeat(x, channels // groups) for x in (node[1], node[2])
    )
    return R.nn.group_norm(
        node.x, scale, bias, groups, 1, list(range(2, node.x.ty.ndim)), node.attr("epsilon", 1e-5)
    )


@converts("LayerNormalization")
def _layer_norm(node: Node) -> Any:
    x, axis, epsilon = node.x, node.axis(-1), node.attr("epsilon", 1e-5)
    axes, scale, bias = list(range(axis, x.ty.ndim)), node[1], node.optional(2)
    if all(shape(p) == shape(x)[axis:] for p in node.inputs[1:] if p is not None) and not (
        node.wants(1) or node.wants(2)
    ):
        return R.nn.layer_norm(
            x, scale, scale if bias is None else bias, axes, epsilon, center=bias is not None
        )
    mean = R.mean(wide := widened(x), axes, True)
    inverse = 1 / R.sqrt(R.variance(wide, axes, True) + epsilon)
    result = as_result((wide - mean) * inverse, x.ty.dtype) * scale
    return [result if bias is None else result + bias, mean.astype("float32"), inverse.astype("float32")]


@converts("RMSNormalization")
def _rms_norm(node: Node) -> Any:
    wide, axes = widened(node.x), list(range(node.axis(-1), node.x.ty.ndim))
    factor = 1 / R.sqrt(R.mean(R.square(wide), axes, True) + node.attr("epsilon", 1e-5))
    return as_result(wide * factor, node[1].ty.dtype) * node[1]


@converts("LpNormalization")
def _lp_norm(node: Node) -> Any:
    x, axis = node.x, node.axis(-1)
    norm = R.sum(R.abs(x), axis, True) if node.attr("p", 2) == 1 else R.sqrt(R.sum(R.square(x), axis, True))
    return R.where(R.equal(norm, 0), 0, x / norm)


@converts("MeanVarianceNormalization")
@in_float32
def _standardize(node: Node) -> Any:
    axes = node.attr("axes", [0, 2, 3])
    return (node.x - R.mean(node.x, axes, True)) / (R.std(node.x, axes, True) + node.attr("epsilon", 1e-9))


def _by_head(node: Node, x: Any, heads: str) -> Any:
    """`x` as (batch, head, position, feature)."""
    if x.ty.ndim == 4:
        return x
    batch, length, width = shape(x)
    return R.permute_dims(
        R.reshape(x, [batch, length, node.attr(heads), width // node.attr(heads)], True), [0, 2, 1, 3]
    )


def _as_given(node: Node, result: Any) -> Any:
    batch, heads, length, width = shape(result)
    return (
        result
        if node.x.ty.ndim == 4
        else R.reshape(R.permute_dims(result, [0, 2, 1, 3]), [batch, length, heads * width], True)
    )


@converts("RotaryEmbedding")
def _rotary(node: Node) -> Any:
    x = _by_head(node, node.x, "num_heads")
    *outer, width = shape(x)
    turned = const(node.attr("rotary_embedding_dim", 0) or width)
    cos, sin = (
        table if node.optional(3) is None else R.take(table, node[3], 0) for table in (node[1], node[2])
    )
    cos, sin = (R.expand_dims(R.strided_slice(table, [2], [0], [turned // 2]), 1) for table in (cos, sin))
    if node.attr("interleaved", 0):
        a, b = (R.strided_slice(x, [3], [first], [turned], [2]) for first in (0, 1))
        parts = [R.reshape(R.stack([a * cos - b * sin, a * sin + b * cos], -1), [*outer, turned], True)]
    else:
        a, b = (R.strided_slice(x, [3], [first], [first + turned // 2]) for first in (0, turned // 2))
        parts = [a * cos - b * sin, a * sin + b * cos]
    return _as_given(node, R.concat([*parts, R.strided_slice(x, [3], [turned], [width])], 3))


def _attention_bias(node: Node, queries: Any, keys: Any, past: Any) -> Any:
    """What is added to the scores, if anything."""
    dtype, visible, bias = node.x.ty.dtype, list[Any](), node.optional(3)
    if bias is not None:
        missing = [0] * (2 * bias.ty.ndim - 1) + [keys - shape(bias)[-1]]
        if bias.ty.dtype == "bool":
            visible, bias = [R.nn.pad(bias, missing)], None
        else:
            bias = R.nn.pad(bias.astype(dtype), missing, pad_value=-math.inf)
    columns, rows = R.arange(keys), R.reshape(R.arange(past, past + queries), [queries, 1], True)
    if node.optional(6) is not None:
        visible.append(columns < (lengths := R.reshape(node[6], [-1, 1, 1, 1])))
        rows = lengths + R.reshape(R.arange(-queries, 0), [queries, 1], True)
    if node.attr("is_causal", 0):
        visible.append(columns <= rows)
    for name, distance in (
        ("left_window_size", lambda: rows - columns),
        ("right_window_size", lambda: columns - rows),
    ):
        visible += [distance() <= node.attr(name)] if node.attr(name, -1) >= 0 else []
    for condition in visible:
        bias = R.where(condition, R.const(0, dtype) if bias is None else bias, -math.inf)
    return bias


@converts("Attention")
def _attention(node: Node) -> Any:
    query, key, value = (
        _by_head(node, node[n], f"{name}_num_heads") for n, name in enumerate(("q", "kv", "kv"))
    )
    past = const(0) if node.optional(4) is None else shape(node[4])[2]
    if node.optional(4) is not None:
        key, value = R.concat([node[4], key], 2), R.concat([node[5], value], 2)
    (_, heads, queries, depth), (_, shared, keys, _) = shape(query), shape(key)
    keys_by_head, values_by_head = (
        x if heads == shared else R.repeat(x, heads // shared, 1) for x in (key, value)
    )
    node.refuse(depth.terms and "scale" not in node.attributes, "a symbolic head size without a scale")
    scale = node.attr("scale") if "scale" in node.attributes else depth.offset**-0.5
    scores = at_least_float32(R.matmul(query, R.permute_dims(keys_by_head, [0, 1, 3, 2]))) * scale
    cap = node.attr("softcap", 0.0)
    capped = R.tanh(scores / cap) * cap if cap else scores
    bias = _attention_bias(node, queries, keys, past)
    masked = capped if bias is None else capped + at_least_float32(bias)
    weights = R.nn.softmax(masked)
    if bias is not None:
        sees_nothing = R.equal(R.max(bias, -1, True), -math.inf)
        weights = R.where(sees_nothing, 0, weights)
    result = as_result(R.matmul(as_result(weights, value.ty.dtype), values_by_head), query.ty.dtype)
    shown = [scores, capped, masked, weights][node.attr("qk_matmul_output_mode", 0)]
    return [_as_given(node, result), key, value, as_result(shown, query.ty.dtype)]
