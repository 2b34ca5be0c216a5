"""Recognizes a matrix times a vector, and orders its loops."""

from xtir.schedule.dlight.patterns import get_reduction_expr, is_gemv, normalize

__all__ = ["get_reduction_expr", "is_gemv", "normalize"]
