"""The operators, each defined once: its checks, its result's shape and dtype, and its elements."""

from xtir.dialects.relax.operators import (
    convolutions,
    creation,
    elementwise,
    indexing,
    layout,
    linear,
    normalization,
    pooling,
    randomness,
    reductions,
    resizing,
    scans,
    signals,
    slicing,
    unpacking,
)

__all__ = [
    "convolutions",
    "creation",
    "elementwise",
    "indexing",
    "layout",
    "linear",
    "normalization",
    "pooling",
    "randomness",
    "reductions",
    "resizing",
    "scans",
    "signals",
    "slicing",
    "unpacking",
]
