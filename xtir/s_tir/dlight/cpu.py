"""The rules for CPUs."""

from xtir.schedule.dlight.cpu import GEMV, Conv2d, Fallback, Matmul, Reduction, Transpose

__all__ = ["GEMV", "Conv2d", "Fallback", "Matmul", "Reduction", "Transpose"]
