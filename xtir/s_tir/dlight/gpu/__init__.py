"""The rules for GPUs."""

from xtir.s_tir.dlight.gpu import (
    base,
    fallback,
    gemv,
    general_reduction,
    low_batch_gemv,
    matmul,
    reduction,
    rmsnorm,
    transpose,
)
from xtir.s_tir.dlight.gpu.fallback import Fallback
from xtir.s_tir.dlight.gpu.gemv import GEMV
from xtir.s_tir.dlight.gpu.general_reduction import GeneralReduction
from xtir.s_tir.dlight.gpu.low_batch_gemv import LowBatchGEMV
from xtir.s_tir.dlight.gpu.matmul import Matmul
from xtir.s_tir.dlight.gpu.reduction import Reduction
from xtir.s_tir.dlight.gpu.rmsnorm import RMSNorm
from xtir.s_tir.dlight.gpu.transpose import Transpose

__all__ = [
    "Fallback", "GEMV", "GeneralReduction", "LowBatchGEMV", "Matmul", "RMSNorm", "Reduction", "Transpose",
    "base", "fallback", "gemv", "general_reduction", "low_batch_gemv", "matmul", "reduction", "rmsnorm",
    "transpose",
]  # fmt: skip
