"""Inlining, as rules for any target need it."""

from xtir.schedule.dlight.base import try_inline, try_inline_contiguous_spatial

__all__ = ["try_inline", "try_inline_contiguous_spatial"]
