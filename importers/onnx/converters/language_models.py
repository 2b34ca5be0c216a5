"""Converts the gates, the experts and the recurrent layers of language models."""

from __future__ import annotations

from xtir.dialects.index import Expr, const
from xtir.dialects.support.errors import XtirError
from xtir.importers.onnx.converters.precision import as_result, at_least_float32
from xtir.importers.onnx.node import Node, Size, Value, converts, shape
from xtir.script.ir_builder import relax as R

_GELUS = {"none": R.nn.gelu, "tanh": R.nn.gelu_tanh}
_APPLIES_SILU = {"none": False, "silu": True, "swish": True}
_UPDATE_RULES = {
    "linear": (False, False),
    "gated": (True, False),
    "delta": (False, True),
    "gated_delta": (True, True),
}
"""Whether each has a decay, and whether it has a rate."""


@converts("GeGLU", "SwiGLU")
def _gated_unit(node: Node) -> Value:
    gate = at_least_float32(node.x)
    if node.op_type == "GeGLU":
        gate = node.choice("approximate", "none", _GELUS)(gate)
    else:
        gate = gate * R.sigmoid(gate * node.attr("alpha", 1.0))
    linear = R.match_cast(node[1], node.x.ty)
    return as_result(gate * at_least_float32(linear), node.x.ty.dtype)


@converts("GroupedMatMul")
def _grouped_product(node: Node) -> Value:
    product = R.grouped_matmul(node.x, node[1], node[2], node.attr("transB", 0))
    return product + R.take(node[3], node[2], 0) if node.has_input(3) else product


@converts("CausalConvWithState")
def _causal_convolution(node: Node) -> list[Value]:
    batch, channels, length = shape(node.x)
    _, _, taps = shape(node[1])
    dilation = node.attr("dilation", 1)
    history = (taps - 1) * dilation
    state_type = R.Tensor([batch, channels, history], node.x.ty.dtype)
    past = (
        R.match_cast(node[3], state_type)
        if node.has_input(3)
        else R.zeros(state_type.shape, state_type.dtype)
    )
    samples = R.concat([past, node.x], 2)
    present = R.strided_slice(samples, [2], [length], [length + history], assume_inbound=True)
    if length == 0:
        return [node.x, present]
    weight_channels = shape(node[1])[0]
    groups = (weight_channels if channels.terms else channels).constant
    if groups is None:
        raise XtirError("the weight must have a fixed number of channels")
    result = R.nn.conv1d(samples, node[1], dilation=dilation, groups=groups)
    if node.has_input(2):
        result = result + R.expand_dims(node[2], 1)
    if node.choice("activation", "none", _APPLIES_SILU):
        result = R.nn.silu(result)
    return [result, present]


def _by_heads(x: Value, heads: Size, repeats: int = 1) -> Value:
    """From (batch, tokens, heads times width) to float32 of (batch, tokens, heads, width)."""
    batch, tokens, packed = shape(x)
    split = R.reshape(x.astype("float32"), [batch, tokens, heads, packed // heads], True)
    return split if repeats == 1 else R.repeat(split, repeats, 2)


def _at(x: Value, token: Expr) -> Value:
    return R.squeeze(R.strided_slice(x, [1], [token], [token + 1], assume_inbound=True), 1)


def _head_counts(node: Node) -> tuple[int, int, int]:
    """Those of the queries, the keys and the state."""
    queries, keys, values = node.attr("q_num_heads"), node.attr("kv_num_heads"), node.attr("v_num_heads", 0)
    if min(queries, keys) < 1 or values < 0 or (values or queries) % keys or (values and queries != keys):
        raise XtirError(f"{queries} query heads, {keys} key heads and v_num_heads={values} do not fit")
    return queries, keys, values or keys


@converts("LinearAttention")
def _linear_attention(node: Node) -> list[Value]:
    has_decay, has_rate = node.choice("update_rule", "gated_delta", _UPDATE_RULES)
    query_heads, key_heads, heads = _head_counts(node)
    key = _by_heads(node[1], key_heads, heads // key_heads)
    value = _by_heads(node[2], heads)
    batch, tokens, _, key_width = shape(key)
    value_width = shape(value)[3]
    readers = query_heads // key_heads
    query = _by_heads(node.x, query_heads, heads // key_heads)
    query = R.reshape(query, [batch, tokens, heads, readers, key_width], True)
    decay = R.exp(_by_heads(node[4], heads)) if has_decay else None
    rate = _by_heads(node[5], shape(node[5])[2]) if has_rate else None
    state_dtype = (node[3] if node.has_input(3) else node.x).ty.dtype
    state_type = R.Tensor([batch, heads, key_width, value_width], "float32")
    if node.has_input(3):
        first = R.match_cast(node[3].astype("float32"), state_type)
    else:
        first = R.zeros(state_type.shape, "float32")

    with R.loop(tokens, first) as loop:
        state = loop.state
        column = R.expand_dims(_at(key, loop.step), 3)
        update = _at(value, loop.step)
        if decay is not None:
            state = state * R.expand_dims(_at(decay, loop.step), 3)
        if rate is not None:
            update = _at(rate, loop.step) * (update - R.sum(state * column, 2))
        state = R.match_cast(state + column * R.expand_dims(update, 2), state_type)
        read = R.matmul(_at(query, loop.step), state)
        R.step(state, (read, state) if node.has_output(2) else (read,))
    last, rows = loop.var

    scale = node.attr("scale", 0.0) or R.rsqrt(R.shape_to_tensor([key_width]).astype("float32"))
    output = R.permute_dims(rows[0] * scale, [1, 0, 2, 3, 4])
    output = R.reshape(output, [batch, tokens, const(heads * readers) * value_width], True)
    results = [as_result(output, node.x.ty.dtype), as_result(last, state_dtype)]
    if node.has_output(2):
        results.append(as_result(R.permute_dims(rows[1], [1, 0, 2, 3, 4]), state_dtype))
    return results
