"""The rules for GPUs."""

from xtir.schedule.dlight.gpu import (
    GEMV,
    Fallback,
    GeneralReduction,
    LowBatchGEMV,
    Matmul,
    Reduction,
    RMSNorm,
    Transpose,
)

__all__ = [
    "GEMV",
    "Fallback",
    "GeneralReduction",
    "LowBatchGEMV",
    "Matmul",
    "RMSNorm",
    "Reduction",
    "Transpose",
]
