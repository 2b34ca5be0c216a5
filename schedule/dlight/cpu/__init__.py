"""The rules for CPUs."""

from xtir.schedule.dlight.cpu.rules import GEMV, Conv2d, Fallback, Matmul, Reduction, Transpose, default_rules

__all__ = ["GEMV", "Conv2d", "Fallback", "Matmul", "Reduction", "Transpose", "default_rules"]
