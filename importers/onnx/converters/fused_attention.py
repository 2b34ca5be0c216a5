"""Converts the forms of attention that ONNX Runtime's optimizer writes."""

from __future__ import annotations

import math
from itertools import accumulate, pairwise

from xtir.dialects.index import ZERO, Expr, const, maximum, minimum
from xtir.dialects.support.errors import XtirError
from xtir.importers.common.attention import attend
from xtir.importers.common.shapes import expect
from xtir.importers.onnx.converters.attention import merged_heads, rotated, split_heads
from xtir.importers.onnx.converters.contributed import as_tensor, contributed, only_default, with_bias
from xtir.importers.onnx.converters.normalization import root_mean_square_norm
from xtir.importers.onnx.converters.precision import as_result, at_least_float32
from xtir.importers.onnx.converters.quantized import scaled_product
from xtir.importers.onnx.node import Node, Size, Value, shape, unsupported
from xtir.script.ir_builder import relax as R

_POSITION_AXIS = 2
_MASKED = "num_heads scale mask_filter_value unidirectional"
"""The attributes of the forms that take a mask."""


def _cut(x: Value, axis: int, lengths: list[Size]) -> list[Value]:
    bounds = list(accumulate(lengths, initial=ZERO))
    if bounds[-1] != shape(x)[axis]:
        raise XtirError(f"an axis of {shape(x)[axis]} does not divide into queries, keys and values")
    return [R.strided_slice(x, [axis], [start], [end]) for start, end in pairwise(bounds)]


def _unpacked(x: Value, heads: list[int]) -> list[Value]:
    """The queries, keys and values that stand side by side in `x`, in heads of one size. None is copied."""
    return _cut(split_heads(x, sum(heads)), 1, list(heads))


def _visible_keys(mask: Value, batch: Expr, keys: Expr) -> Value:
    """Which keys a mask leaves, in a shape that broadcasts to (batch, head, query, key)."""
    if mask.ty.ndim == 2:
        return R.expand_dims(mask > 0, [1, 2])
    if mask.ty.ndim == 3:
        return R.expand_dims(mask > 0, 1)
    if mask.ty.ndim != 1:
        raise unsupported(f"a mask of {mask.ty.ndim} axes")
    positions = R.arange(keys, dtype=mask.ty.dtype)
    bounds = R.expand_dims(mask, [1, 2, 3])
    if shape(mask)[0] == batch * 2:
        ends, starts = _cut(bounds, 0, [batch, batch])
        return R.logical_and(positions < ends, positions >= starts)
    if shape(mask)[0] == batch * 3 + 2:
        raise unsupported("a mask of cumulative lengths")
    return positions < R.match_cast(bounds, R.Tensor([batch, 1, 1, 1], mask.ty.dtype))


def _masked_attention(node: Node, parts: list[Value], mask: Value | None, bias: Value | None) -> Value:
    """`parts` are the queries, and all the keys and the values. A mask adds a finite number to the scores."""
    query, key, value = parts
    batch, _, queries, _ = shape(query)
    keys = shape(key)[_POSITION_AXIS]
    if bias is not None:
        bias = at_least_float32(bias)
    if mask is not None:
        penalty = R.const(node.attr("mask_filter_value", -10000.0), "float32")
        bias = with_bias(R.where(_visible_keys(mask, batch, keys), 0, penalty), bias)
    if node.attr("unidirectional", 0):
        positions = R.expand_dims(R.arange(keys - queries, keys), 1)
        bias = R.where(R.arange(keys) <= positions, 0.0 if bias is None else bias, -math.inf)
    return merged_heads(attend(query, key, value, node.attr("scale", 0.0) or None, bias).result)


def _self_attention(
    node: Node, projected: Value, mask: Value | None, past: Value | None, bias: Value | None
) -> list[Value]:
    """The result, and the keys and the values stacked, with those of `past` before them."""
    only_default(node, do_rotary=0, past_present_share_buffer=0)
    heads = node.attr("num_heads")
    widths = node.attr("qkv_hidden_sizes", [])
    if len(set(widths)) > 1:
        query, key, value = (split_heads(part, heads) for part in _cut(projected, 2, widths))
    else:
        query, key, value = _unpacked(projected, [heads] * 3)
    if past is not None:
        past_key, past_value = (R.squeeze(part, 0) for part in _cut(past, 0, [1, 1]))
        key = R.concat([past_key, key], _POSITION_AXIS)
        value = R.concat([past_value, value], _POSITION_AXIS)
    result = _masked_attention(node, [query, key, value], mask, bias)
    if not node.has_output(1):
        return [result]
    return [result, R.stack([key, value])]


@contributed(
    "Attention",
    attributes=f"{_MASKED} qkv_hidden_sizes do_rotary rotary_embedding_dim past_present_share_buffer",
    inputs=range(6),
    outputs=2,
)
def _attention(node: Node) -> list[Value]:
    projected = with_bias(R.matmul(node.x, node[1]), node.optional(2))
    return _self_attention(node, projected, node.optional(3), node.optional(4), node.optional(5))


@contributed(
    "QAttention", attributes=f"{_MASKED} do_rotary past_present_share_buffer", inputs=range(9), outputs=2
)
def _quantized_attention(node: Node) -> list[Value]:
    product = scaled_product(node.x, node[3], node.optional(6), node[1], node[4], node.optional(7))
    projected = as_result(product, node[2].ty.dtype) + node[2]
    return _self_attention(node, projected, node.optional(5), node.optional(8), None)


def _by_position(node: Node) -> list[Value]:
    """The queries, keys and values of MultiHeadAttention, of which one input may hold several."""
    parts: list[Value] = []
    for x in [x for x in node.inputs[:3] if x is not None]:
        if x.ty.ndim != 5:
            parts.append(x)
            continue
        batch, length, heads, count, head_size = shape(x)
        for part in _cut(x, 3, [1] * count.offset):
            parts.append(R.reshape(part, [batch, length, heads * head_size], allowzero=True))
    if len(parts) != 3:
        raise XtirError("the inputs do not give queries, keys and values")
    return parts


def _expect_a_key_for_each_query(query: Value, key: Value) -> None:
    """Nothing else says where the queries stand among the keys. A single one sees them all."""
    queries = shape(query)[_POSITION_AXIS]
    excess = shape(key)[_POSITION_AXIS] - queries
    expect(
        maximum(1 - queries, minimum(excess, -excess)),
        "unidirectional attention needs as many new keys as queries; give the earlier ones as past_key",
    )


@contributed("MultiHeadAttention", attributes=_MASKED, inputs=range(8), outputs=3)
def _multi_head_attention(node: Node) -> list[Value]:
    """Keys and values that are already split into heads come from a cache, and have had their bias."""
    heads = node.attr("num_heads")
    parts = _by_position(node)
    if node.has_input(3):
        hidden = shape(parts[0])[-1]
        biases = _cut(node[3], 0, [hidden, hidden, shape(node[3])[0] - hidden * 2])
        parts = [part + bias if part.ty.ndim == 3 else part for part, bias in zip(parts, biases)]
    query, key, value = (split_heads(part, heads) for part in parts)
    if node.attr("unidirectional", 0):
        _expect_a_key_for_each_query(query, key)
    if node.has_input(6):
        key = R.concat([node[6], key], _POSITION_AXIS)
        value = R.concat([node[7], value], _POSITION_AXIS)
    return [_masked_attention(node, [query, key, value], node.optional(4), node.optional(5)), key, value]


def _tables(caches: list[Value], positions: Value) -> list[Value]:
    """The cosines and the sines at positions (batch, length), as `rotated` takes them."""
    return [R.expand_dims(R.take(cache, positions, 0), 1) for cache in caches]


@contributed(
    "RotaryEmbedding",
    attributes="interleaved num_heads rotary_embedding_dim is_packed_batching scale",
    inputs=range(4),
)
def _rotary_embedding(node: Node) -> Value:
    """A single position is that of the first token."""
    only_default(node, is_packed_batching=0, scale=1.0)
    pairs = shape(node[2])[1]
    x = split_heads(node.x, node.attr("num_heads", 0) or shape(node.x)[-1] // (pairs * 2))
    positions = node[1]
    if positions.ty.ndim < 2:
        positions = R.reshape(positions, [1, 1]) + R.arange(shape(x)[_POSITION_AXIS])
    rotary_size = const(node.attr("rotary_embedding_dim", 0) or shape(x)[-1])
    caches = [R.strided_slice(node[number], [1], [0], [rotary_size // 2]) for number in (2, 3)]
    cos, sin = _tables(caches, positions)
    result = rotated(x, cos, sin, node.attr("interleaved", 0))
    return result if node.x.ty.ndim == 4 else merged_heads(result)


def _grouped_operands(node: Node, positions: Value) -> list[Value]:
    """The new queries, keys and values, after any normalization and rotation."""
    heads = [node.attr("num_heads"), node.attr("kv_num_heads"), node.attr("kv_num_heads")]
    if node.has_input(1):
        query, key, value = (split_heads(node[number], heads[number]) for number in range(3))
    else:
        query, key, value = _unpacked(node.x, heads)
    if node.has_input(14):
        epsilon = node.attr("qk_norm_epsilon", 1e-6)
        query, _ = root_mean_square_norm(query, node[14], [-1], node.attr("q_norm_epsilon", epsilon))
        key, _ = root_mean_square_norm(key, node[15], [-1], node.attr("k_norm_epsilon", epsilon))
    if node.attr("do_rotary", 0):
        cos, sin = _tables([node[7], node[8]], positions)
        query, key = (rotated(x, cos, sin, node.attr("rotary_interleaved", 0)) for x in (query, key))
    return [query, key, value]


def _appended(past: Value | None, new: Value, starts: Value, capacity: Expr) -> Value:
    """A cache in which the new rows of each sample follow its first `starts` old ones. The rest is zero."""
    rows = R.arange(capacity) - starts
    is_new = R.logical_and(rows >= 0, rows < as_tensor(shape(new)[_POSITION_AXIS]))
    sources = R.expand_dims(R.where(is_new, rows, 0), 2)
    moved = R.gather_nd(R.permute_dims(new, [0, 2, 1, 3]), sources, 1)
    cache = R.where(R.expand_dims(is_new, [1, 3]), R.permute_dims(moved, [0, 2, 1, 3]), 0)
    if past is None:
        return cache
    extended = R.nn.pad(past, [0, 0, 0, 0, 0, capacity - shape(past)[_POSITION_AXIS], 0, 0])
    return R.where(R.expand_dims(rows < 0, [1, 3]), extended, cache)


def _grouped_bias(node: Node, positions: Value, ends: Value, capacity: Expr) -> Value:
    keys = R.arange(capacity)
    queries = R.expand_dims(positions, [1, 3])
    is_visible = keys < R.expand_dims(ends, [1, 3])
    if node.attr("causal", 1):
        is_visible = R.logical_and(is_visible, keys <= queries)
    window = node.attr("local_window_size", -1)
    if window >= 0:
        is_visible = R.logical_and(is_visible, queries - keys < window)
    bias = R.const(0, "float32")
    if node.has_input(10):
        widths = [0] * 7 + [capacity - shape(node[10])[-1]]
        bias = R.nn.pad(at_least_float32(node[10]), widths)
    return R.where(is_visible, bias, -math.inf)


def _sinks(node: Node) -> Value | None:
    if node.has_input(11):
        return R.expand_dims(node[11], [1, 2])
    if node.attr("smooth_softmax", 0) == 1:
        return R.zeros([node.attr("num_heads"), 1, 1], "float32")
    return None


@contributed(
    "GroupQueryAttention",
    attributes="num_heads kv_num_heads scale softcap causal local_window_size do_rotary rotary_interleaved "
    "smooth_softmax qk_norm_epsilon q_norm_epsilon k_norm_epsilon qk_output sliding_window_cache "
    "k_quant_type v_quant_type kv_cache_bit_width",
    inputs=(*range(12), 14, 15, 16),
    outputs=3,
)
def _group_query_attention(node: Node) -> list[Value]:
    """Each sample has its own length. The cache grows to the longest, unless it has room already."""
    only_default(node, qk_output=0, sliding_window_cache=0, k_quant_type="NONE", v_quant_type="NONE")
    batch, length, _ = shape(node.x)
    total = const(node.scalar(6, "total_sequence_length"))
    capacity = maximum(total, shape(node[3])[_POSITION_AXIS]) if node.has_input(3) else total
    # The look-up refuses a length that the cache has no room for.
    ends = R.take(R.arange(1, capacity + 1), R.reshape(node[5], [batch, 1], allowzero=True))
    if node.has_input(16):
        starts = ends - R.reshape(node[16], [batch, 1], allowzero=True).astype("int64")
    else:
        starts = R.maximum(ends - as_tensor(length), 0)
    # Padding after the last token stands at that token's position, so that it sees some key.
    positions = R.minimum(starts + R.arange(length), ends - 1)

    query, key, value = _grouped_operands(node, node[9] if node.has_input(9) else positions)
    key = _appended(node.optional(3), key, starts, capacity)
    value = _appended(node.optional(4), value, starts, capacity)
    bias = _grouped_bias(node, positions, ends, capacity)
    scale = node.attr("scale", 0.0) or None
    attended = attend(query, key, value, scale, bias, node.attr("softcap", 0.0), _sinks(node))
    return [merged_heads(attended.result), key, value]
