"""The rules for CPUs."""

from xtir.s_tir.dlight.cpu import base, gemv, reduction
from xtir.schedule.dlight.cpu import GEMV, Conv2d, Fallback, Matmul, Reduction, Transpose

__all__ = ["Conv2d", "Fallback", "GEMV", "Matmul", "Reduction", "Transpose", "base", "gemv", "reduction"]
