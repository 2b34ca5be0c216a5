"""The rules for GPUs."""

from xtir.schedule.dlight.gpu.rules import (
    GEMV,
    Fallback,
    GeneralReduction,
    LowBatchGEMV,
    Matmul,
    Reduction,
    RMSNorm,
    Transpose,
    default_rules,
)

__all__ = [
    "GEMV", "Fallback", "GeneralReduction", "LowBatchGEMV", "Matmul", "RMSNorm", "Reduction", "Transpose",
    "default_rules",
]  # fmt: skip
