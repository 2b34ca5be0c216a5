"""Converts `Attention` and `RotaryEmbedding`, and has the steps that their other forms share."""

from __future__ import annotations

import math

from xtir.dialects.index import ZERO, Expr, const
from xtir.importers.common.attention import attend
from xtir.importers.onnx.converters.precision import as_result
from xtir.importers.onnx.node import Node, Size, Value, converts, shape
from xtir.script.ir_builder import relax as R

# The axes of a tensor that is split into heads; the batch comes first.
_HEAD_AXIS = 1
_POSITION_AXIS = 2
_FEATURE_AXIS = 3

# The optional inputs of Attention.
_MASK = 3
_PAST_KEY = 4
_PAST_VALUE = 5
_UNPADDED_LENGTHS = 6


def split_heads(x: Value, heads: Size) -> Value:
    """`x` as (batch, head, position, feature), if it is (batch, position, hidden)."""
    if x.ty.ndim == 4:
        return x
    batch, length, hidden = shape(x)
    by_position = R.reshape(x, [batch, length, heads, hidden // heads], allowzero=True)
    return R.permute_dims(by_position, [0, 2, 1, 3])


def merged_heads(x: Value) -> Value:
    """Undoes `split_heads`."""
    batch, heads, length, head_size = shape(x)
    by_position = R.permute_dims(x, [0, 2, 1, 3])
    return R.reshape(by_position, [batch, length, heads * head_size], allowzero=True)


def _in_heads(node: Node, x: Value, heads_attribute: str) -> Value:
    return x if x.ty.ndim == 4 else split_heads(x, node.attr(heads_attribute))


def _in_input_layout(node: Node, result: Value) -> Value:
    return result if node.x.ty.ndim == 4 else merged_heads(result)


def _features(x: Value, start: Expr, stop: Expr) -> Value:
    return R.strided_slice(x, [_FEATURE_AXIS], [start], [stop])


def _rotation_tables(node: Node, pairs: Expr) -> list[Value]:
    """The cosines and the sines, each as (batch, 1, position, pair)."""
    caches = [node[1], node[2]]
    if node.has_input(3):
        positions = node[3]
        caches = [R.take(cache, positions, axis=0) for cache in caches]
    tables: list[Value] = []
    for cache in caches:
        used_pairs = R.strided_slice(cache, [2], [0], [pairs])
        tables.append(R.expand_dims(used_pairs, _HEAD_AXIS))
    return tables


def _turned(real: Value, imaginary: Value, cos: Value, sin: Value) -> list[Value]:
    return [real * cos - imaginary * sin, real * sin + imaginary * cos]


def rotated(x: Value, cos: Value, sin: Value, is_interleaved: bool) -> Value:
    """Rotates the first features of each head in pairs: neighbours, or one from each half.

    `cos` and `sin` are (batch, 1, position, pair).
    """
    *outer_shape, head_size = shape(x)
    pairs = shape(cos)[-1]
    rotary_size = pairs * 2
    if is_interleaved:
        even = R.strided_slice(x, [_FEATURE_AXIS], [0], [rotary_size], [2])
        odd = R.strided_slice(x, [_FEATURE_AXIS], [1], [rotary_size], [2])
        side_by_side = R.stack(_turned(even, odd, cos, sin), -1)
        parts = [R.reshape(side_by_side, [*outer_shape, rotary_size], allowzero=True)]
    else:
        parts = _turned(_features(x, ZERO, pairs), _features(x, pairs, rotary_size), cos, sin)
    unrotated = _features(x, rotary_size, head_size)
    return R.concat([*parts, unrotated], _FEATURE_AXIS)


@converts("RotaryEmbedding")
def _rotary_embedding(node: Node) -> Value:
    x = _in_heads(node, node.x, "num_heads")
    rotary_size = const(node.attr("rotary_embedding_dim", 0) or shape(x)[-1])
    cos, sin = _rotation_tables(node, rotary_size // 2)
    return _in_input_layout(node, rotated(x, cos, sin, node.attr("interleaved", 0)))


def _padded_mask(mask: Value, key_count: Expr, dtype: str) -> Value:
    """The mask, extended to hide the keys that it is too short for. One of numbers is cast to `dtype`."""
    missing_keys = key_count - shape(mask)[-1]
    other_widths = [0] * (2 * mask.ty.ndim - 1)
    widths = [*other_widths, missing_keys]
    if mask.ty.dtype == "bool":
        return R.nn.pad(mask, widths)
    return R.nn.pad(mask.astype(dtype), widths, pad_value=-math.inf)


def _position_conditions(node: Node, query_count: Expr, key_count: Expr, past_length: Expr) -> list[Value]:
    """What the positions of a query and a key must satisfy for the query to see the key."""
    conditions: list[Value] = []
    key_positions = R.arange(key_count)
    after_past = R.arange(past_length, past_length + query_count)
    query_positions = R.reshape(after_past, [query_count, 1], allowzero=True)
    if node.has_input(_UNPADDED_LENGTHS):
        lengths = R.reshape(node[_UNPADDED_LENGTHS], [-1, 1, 1, 1])
        conditions.append(key_positions < lengths)
        # The queries are the last positions before the padding.
        from_end = R.reshape(R.arange(-query_count, 0), [query_count, 1], allowzero=True)
        query_positions = lengths + from_end

    if node.attr("is_causal", 0):
        conditions.append(key_positions <= query_positions)
    left_window = node.attr("left_window_size", -1)
    if left_window >= 0:
        conditions.append(query_positions - key_positions <= left_window)
    right_window = node.attr("right_window_size", -1)
    if right_window >= 0:
        conditions.append(key_positions - query_positions <= right_window)
    return conditions


def _attention_bias(node: Node, query_count: Expr, key_count: Expr, past_length: Expr) -> Value | None:
    """What is added to the scores, if anything. It is minus infinity where a query does not see a key."""
    dtype = node.x.ty.dtype
    bias = None
    conditions: list[Value] = []
    if node.has_input(_MASK):
        mask = _padded_mask(node[_MASK], key_count, dtype)
        if node[_MASK].ty.dtype == "bool":
            conditions.append(mask)
        else:
            bias = mask
    conditions += _position_conditions(node, query_count, key_count, past_length)

    if conditions and bias is None:
        bias = R.const(0, dtype)
    for is_visible in conditions:
        bias = R.where(is_visible, bias, -math.inf)
    return bias


@converts("Attention")
def _attention(node: Node) -> list[Value]:
    """The result, the keys and the values with the past ones before them, and one stage of the scores."""
    query = _in_heads(node, node[0], "q_num_heads")
    key = _in_heads(node, node[1], "kv_num_heads")
    value = _in_heads(node, node[2], "kv_num_heads")
    past_length = ZERO
    if node.has_input(_PAST_KEY):
        past_length = shape(node[_PAST_KEY])[_POSITION_AXIS]
        key = R.concat([node[_PAST_KEY], key], _POSITION_AXIS)
        value = R.concat([node[_PAST_VALUE], value], _POSITION_AXIS)

    bias = _attention_bias(node, shape(query)[_POSITION_AXIS], shape(key)[_POSITION_AXIS], past_length)
    result, stages = attend(query, key, value, node.attr("scale", None), bias, node.attr("softcap", 0.0))
    if bias is not None:  # after the product, so that the softmax can join it
        sees_nothing = R.equal(R.max(bias, -1, keepdims=True), -math.inf)
        stages[-1] = R.where(sees_nothing, 0, stages[-1])
        result = R.where(sees_nothing, 0, result)
    chosen_stage = stages[node.attr("qk_matmul_output_mode", 0)]
    return [_in_input_layout(node, result), key, value, as_result(chosen_stage, query.ty.dtype)]
