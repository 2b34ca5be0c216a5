"""Chooses the decompositions with which PyTorch brings a graph down to the operators that have converters."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

import torch
from torch._decomp import get_decompositions

from xtir.importers.torch.converters import CONVERTERS
from xtir.importers.torch.fused_layers import FUSED_LAYERS

_BEYOND_CORE = """
    _addmm_activation _batch_norm_no_update _batch_norm_with_update _batch_norm_with_update_functional
    _native_batch_norm_legit_functional adaptive_max_pool2d adaptive_max_pool3d addmv
    batch_norm_backward dist lift
    narrow_copy native_batch_norm permute_copy tril_indices triu_indices unbind_copy
    view_copy
"""
"""PyTorch can decompose these too, though its default table does not."""
_OF_TENSORS = ("Tensor_Tensor", "Tensor_Scalar", "Scalar_Tensor")
_INEXACT = {f"aten.{name}.{overload}" for name in ("linspace", "logspace") for overload in _OF_TENSORS}
"""Their decompositions give other integers than they do."""
_RANDOM = torch.Tag.nondeterministic_seeded


def _is_kept(op: Any) -> bool:
    """A decomposition of a random operator would draw other numbers than the operator does."""
    is_primitive = not op._can_decompose()
    return str(op) in CONVERTERS or str(op) in _INEXACT or (is_primitive and _RANDOM in op.tags)


def decompositions() -> dict[Any, Callable[..., Any]]:
    """PyTorch's table down to Core ATen, less the operators that xtir takes whole."""
    more = get_decompositions([getattr(torch.ops.aten, name) for name in _BEYOND_CORE.split()])
    table = {**torch.export.default_decompositions().materialize(), **more, **FUSED_LAYERS}
    return {op: function for op, function in table.items() if not _is_kept(op)}
