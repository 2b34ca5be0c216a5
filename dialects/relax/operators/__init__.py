"""The operators, each defined once: its checks, its result's shape and dtype, and its elements."""

from xtir.dialects.relax.operators import (
    creation,
    elementwise,
    indexing,
    layout,
    linear,
    normalization,
    reductions,
    resizing,
    windows,
)

__all__ = [
    "creation", "elementwise", "indexing", "layout", "linear", "normalization", "reductions", "resizing",
    "windows",
]  # fmt: skip
