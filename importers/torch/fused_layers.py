"""Decomposes the operators that PyTorch's transformer layers call in inference, for which it has no table."""

from __future__ import annotations

import math
from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor
from torch.nn import functional

_PADDING_MASK = 1
"""The `mask_type` of a mask of (batch, key). The others broadcast as they are."""


def _attention(
    query: Tensor,
    key: Tensor,
    value: Tensor,
    width: int,
    heads: int,
    weight: Tensor,
    bias: Tensor,
    last_weight: Tensor,
    last_bias: Tensor,
    mask: Tensor | None = None,
    needs_weights: bool = True,
    averages_weights: bool = True,
    mask_type: int | None = None,
) -> tuple[Tensor, Tensor]:
    """Any element of the mask but zero hides its key."""
    projected = map(functional.linear, (query, key, value), weight.chunk(3), bias.chunk(3))
    query, key, value = (x.unflatten(-1, (heads, -1)).transpose(1, 2) for x in projected)
    weights = query.new_empty(0)
    if mask is None and not needs_weights:
        result = functional.scaled_dot_product_attention(query, key, value)
    else:
        scores = query @ key.mT / math.sqrt(width // heads)
        if mask is not None:
            scores = scores.masked_fill(
                (mask[:, None, None] if mask_type == _PADDING_MASK else mask) != 0, -math.inf
            )
        shares = scores.softmax(-1)
        result = shares @ value
        if needs_weights:
            weights = shares.mean(1) if averages_weights else shares
    return functional.linear(result.transpose(1, 2).flatten(2), last_weight, last_bias), weights


def _encoder_layer(x: Tensor, width: int, heads: int, *rest: Any) -> Tensor:
    projections, (uses_gelu, norms_first, epsilon) = rest[:4], rest[4:7]
    first_norm, second_norm, up, down = rest[7:9], rest[9:11], rest[11:13], rest[13:15]
    mask, mask_type = (*rest[15:], None, None)[:2]
    activation = functional.gelu if uses_gelu else functional.relu

    def attend(x: Tensor) -> Tensor:
        return _attention(x, x, x, width, heads, *projections, mask, False, False, mask_type)[0]  # pyright: ignore

    def feed_forward(x: Tensor) -> Tensor:
        return functional.linear(activation(functional.linear(x, *up)), *down)

    for step, (scale, shift) in ((attend, first_norm), (feed_forward, second_norm)):
        if norms_first:
            x = x + step(functional.layer_norm(x, [width], scale, shift, epsilon))
        else:
            x = functional.layer_norm(x + step(x), [width], scale, shift, epsilon)
    return x


FUSED_LAYERS: dict[Any, Callable[..., Any]] = {
    torch.ops.aten._native_multi_head_attention.default: _attention,
    torch.ops.aten._transformer_encoder_layer_fwd.default: _encoder_layer,
}
