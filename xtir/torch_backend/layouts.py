"""The order in which the axes of a traced tensor lie in memory."""

from __future__ import annotations

import torch
from torch.fx.experimental.symbolic_shapes import optimization_hint

_ANY_SIZE = 64
"""Stands for a size that depends on data."""


def _likely(sizes: tuple[int, ...]) -> list[int]:
    return [optimization_hint(size, _ANY_SIZE) for size in sizes]


def memory_order(tensor: torch.Tensor) -> list[int]:
    """The axes, outermost first. Those whose stride means nothing keep their places."""
    shape, strides = _likely(tensor.shape), _likely(tensor.stride())
    order = list(range(tensor.ndim))
    places = [axis for axis in order if shape[axis] > 1 and strides[axis]]
    for place, axis in zip(places, sorted(places, key=lambda axis: -strides[axis])):
        order[place] = axis
    return order


def is_dense(tensor: torch.Tensor) -> bool:
    """Whether it is a contiguous tensor with permuted axes, at the start of its storage."""
    shape, strides = _likely(tensor.shape), _likely(tensor.stride())
    if 0 in shape:
        return True
    step = 1
    for axis in reversed(memory_order(tensor)):
        if shape[axis] > 1 and strides[axis] != step:
            return False
        step *= shape[axis]
    return optimization_hint(tensor.storage_offset(), 1) == 0
