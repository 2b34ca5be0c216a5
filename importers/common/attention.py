"""Attention as two products around a softmax, which fusion makes one kernel of."""

from __future__ import annotations

from typing import Any, NamedTuple

from xtir.dialects.index import Expr
from xtir.importers.common.precision import as_result, at_least_float32
from xtir.importers.common.shapes import shape
from xtir.script.ir_builder import relax as R
from xtir.script.ir_builder.relax.expr import Expr as Value

_HEAD_AXIS = 1
_POSITION_AXIS = 2


def transposed(x: Value) -> Value:
    """With its last two axes exchanged."""
    return R.permute_dims(x, [*range(x.ty.ndim - 2), -1, -2])


def default_scale(head_size: Expr, dtype: str) -> Value | float:
    if head_size.terms:
        return R.rsqrt(R.reshape(R.shape_to_tensor([head_size]), []).astype(dtype))
    return max(head_size.offset, 1) ** -0.5


def _soft_capped(scores: Value, cap: float) -> Value:
    if not cap:
        return scores
    return R.tanh(scores / cap) * cap


def _weights(scores: Value, sinks: Value | None) -> Value:
    """A head's sink is the score of one more key, which has no value."""
    if sinks is None:
        return R.nn.softmax(scores)
    by_head = sinks.astype(scores.ty.dtype)
    largest = R.maximum(R.max(scores, -1, keepdims=True), by_head)
    powers = R.exp(scores - largest)
    return powers / (R.sum(powers, -1, keepdims=True) + R.exp(by_head - largest))


def _in_groups(x: Value | None, groups: Expr) -> Any:
    """`x` with its axis of heads, the third from the back, cut into the groups and the heads of each."""
    if x is None or x.ty.ndim < 3:
        return x
    *outer, heads, rows, columns = shape(x)
    cut = [1, 1] if heads == 1 else [groups, heads // groups]
    return R.reshape(x, [*outer, *cut, rows, columns], allowzero=True)


class Attended(NamedTuple):
    result: Value
    scores: list[Value]
    """Scaled, then capped, then with the bias, and then as weights."""


def attend(
    query: Value,
    key: Value,
    value: Value,
    scale: float | None,
    bias: Value | None,
    cap: float = 0.0,
    sinks: Value | None = None,
) -> Attended:
    """The operands are split into heads. Several heads of `query` may share one of `key` and `value`.

    `bias` broadcasts to (batch, head, query, key), and `sinks` is (head, 1, 1).
    """
    batch, query_heads, _, head_size = shape(query)
    key_heads = shape(key)[_HEAD_AXIS]
    if query_heads != key_heads:
        # With an axis for the heads of a group, the keys and the values need no copy for each.
        query, bias, sinks = (_in_groups(x, key_heads) for x in (query, bias, sinks))
        key, value = (R.expand_dims(x, _POSITION_AXIS) for x in (key, value))
    products = at_least_float32(R.matmul(query, transposed(key)))
    scores = products * (default_scale(head_size, products.ty.dtype) if scale is None else scale)
    capped = _soft_capped(scores, cap)
    masked = capped if bias is None else capped + at_least_float32(bias)
    weights = _weights(masked, sinks)
    weighted_sum = R.matmul(as_result(weights, value.ty.dtype), value)
    outputs = [as_result(weighted_sum, query.ty.dtype), scores, capped, masked, weights]
    if query_heads != key_heads:
        outputs = [R.reshape(x, [batch, query_heads, *shape(x)[-2:]], allowzero=True) for x in outputs]
    return Attended(outputs[0], outputs[1:])
