"""Figures that rules derive from loops, types and targets."""

from xtir.schedule.dlight.base import (
    auto_vectorize,
    get_bytes,
    get_extent,
    max_threads_per_block,
    suggest_threads_per_block,
)

__all__ = ["auto_vectorize", "get_bytes", "get_extent", "max_threads_per_block", "suggest_threads_per_block"]
