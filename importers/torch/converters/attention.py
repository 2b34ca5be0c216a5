"""Converts scaled dot-product attention and its gradient. Operands are (batch, head, position, feature)."""

from __future__ import annotations

import math
from collections.abc import Sequence

from xtir.dialects.index import Expr
from xtir.dialects.index.expr import product
from xtir.dialects.relax.stages import replaced
from xtir.importers.common.attention import attend, default_scale, transposed
from xtir.importers.common.precision import at_least_float32
from xtir.importers.common.shapes import shape
from xtir.importers.torch.call import Call, Value, converts, unsupported
from xtir.importers.torch.tensors import (
    along,
    broadcast,
    cast,
    operand_of,
    reshape,
    with_axis,
)
from xtir.script.ir_builder import relax as R


def _bias(query: Value, key: Value, mask: Value | None, is_causal: bool) -> Value | None:
    """What is added to the scores, if anything."""
    zero = cast(0, query.ty.dtype)
    bias = mask
    if mask is not None:
        source = operand_of(mask, "broadcast_to")
        bias = mask = with_axis(mask if source is None else source)
        if mask.ty.dtype == "bool":
            bias = R.where(mask, zero, -math.inf)
    if is_causal:
        is_visible = R.arange(shape(key)[-2]) <= along(R.arange(shape(query)[-2]), 0, 2)
        bias = R.where(is_visible, zero if bias is None else bias, -math.inf)
    return bias


def _sees_nothing(bias: Value) -> Value:
    return R.equal(R.max(bias, -1, keepdims=True), -math.inf)


def _distinct_heads(x: Value) -> Value:
    """Models repeat each head of the keys for its group of queries, which `attend` does with no copy."""
    repeated = operand_of(x, "reshape")
    source = None if repeated is None else operand_of(repeated, "broadcast_to")
    if repeated is None or source is None or repeated.ty.ndim != 5:
        return x
    batch, heads, _, *matrix = shape(repeated)
    if shape(source) != [batch, heads, 1, *matrix] or replaced(shape(x), 1) != [batch, *matrix]:
        return x
    return reshape(source, [batch, heads, *matrix])


def _attention(
    call: Call,
    query: Value,
    key: Value,
    value: Value,
    mask: Value | None,
    dropout: float,
    is_causal: bool,
    scale: float | None,
) -> list[Value]:
    """The result, and the logarithm of each softmax's sum. A query that sees no key gives zeros."""
    if dropout:
        raise unsupported("attention with dropout")
    distinct = [_distinct_heads(key), _distinct_heads(value)]
    if shape(distinct[0])[1] == shape(distinct[1])[1]:
        key, value = distinct
    bias = _bias(query, key, mask, is_causal)
    result, (_, _, scores, _) = attend(query, key, value, scale, bias)
    if bias is not None and mask is not None:  # after the product, so that the softmax can join it
        result = R.where(_sees_nothing(bias), 0, result)
    if not isinstance(call.node.meta["val"], list | tuple) or not call.uses(1):
        return [result]
    largest = R.max(scores, -1, keepdims=True)
    logarithm = R.log(R.sum(R.exp(scores - largest), -1, keepdims=True)) + largest
    return [result, R.squeeze(R.where(R.equal(largest, -math.inf), 0, logarithm), -1)]


@converts("_scaled_dot_product_flash_attention_for_cpu")
def _flash(
    call: Call,
    query: Value,
    key: Value,
    value: Value,
    dropout: float,
    is_causal: bool,
    mask: Value | None,
    scale: float | None,
) -> list[Value]:
    return _attention(call, query, key, value, mask, dropout, is_causal, scale)


def _in_heads(x: Value, batch: Sequence[Expr]) -> Value:
    """With one axis for the `batch`, whatever leading axes `x` has."""
    last = [1, 1, 1, *shape(x)][-3:]
    if all(size == 1 for size in shape(x)[:-3]):
        return reshape(x, [1, *last])
    return reshape(broadcast(x, [*batch, *last]), [product(batch), *last])


@converts("scaled_dot_product_attention")
def _of_any_rank(
    call: Call,
    query: Value,
    key: Value,
    value: Value,
    mask: Value | None,
    dropout: float,
    is_causal: bool,
    scale: float | None,
    has_groups: bool,
) -> Value:
    extents = [call.symbols.size(extent) for extent in call.result.shape]
    batch = extents[:-3]
    query = broadcast(query, [*extents[:-1], shape(query)[-1]])
    query, key, value = (_in_heads(x, batch) for x in (query, key, value))
    if shape(key)[1] != shape(value)[1]:
        key, value = (_for_each_head(x, shape(query)[1]) for x in (key, value))
    if mask is not None and len(batch) > 1:
        mask = _in_heads(mask, batch)
    (result,) = _attention(call, query, key, value, mask, dropout, is_causal, scale)
    return reshape(result, extents)


def _for_each_head(x: Value, heads: Expr) -> Value:
    batch, own, *matrix = shape(x)
    if own == heads:
        return x
    repeated = broadcast(reshape(x, [batch, own, 1, *matrix]), [batch, own, heads // own, *matrix])
    return reshape(repeated, [batch, heads, *matrix])


def _for_each_group(x: Value, groups: Expr) -> Value:
    """The gradient of `_for_each_head`."""
    batch, heads, *matrix = shape(x)
    return x if heads == groups else R.sum(reshape(x, [batch, groups, heads // groups, *matrix]), 2)


@converts("_scaled_dot_product_flash_attention_for_cpu_backward")
def _flash_backward(
    call: Call,
    gradient: Value,
    query: Value,
    key: Value,
    value: Value,
    result: Value,
    logarithm: Value,
    dropout: float,
    is_causal: bool,
    mask: Value | None,
    scale: float | None,
) -> list[Value]:
    if dropout:
        raise unsupported("attention with dropout")
    heads, groups = shape(query)[1], shape(key)[1]
    gradient, query, key, value, result = map(at_least_float32, (gradient, query, key, value, result))
    key, value = _for_each_head(key, heads), _for_each_head(value, heads)
    factor = default_scale(shape(query)[-1], query.ty.dtype) if scale is None else scale
    scores = R.matmul(query, transposed(key)) * factor
    bias = _bias(query, key, mask, is_causal)
    if bias is not None:
        scores = scores + cast(bias, query.ty.dtype)
    weights = R.exp(scores - R.expand_dims(logarithm, -1))
    of_weights = R.matmul(gradient, transposed(value))
    of_scores = weights * (of_weights - R.sum(gradient * result, -1, keepdims=True)) * factor
    of_key = R.matmul(transposed(of_scores), query)
    of_value = R.matmul(transposed(weights), gradient)
    return [R.matmul(of_scores, key), _for_each_group(of_key, groups), _for_each_group(of_value, groups)]
