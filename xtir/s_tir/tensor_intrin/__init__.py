"""The names of the built-in tensor intrinsics."""

from xtir.s_tir.tensor_intrin import arm_cpu, cuda, x86
from xtir.s_tir.tensor_intrin.cuda import get_wgmma_intrin_group, get_wmma_intrin_group

__all__ = ["arm_cpu", "cuda", "get_wgmma_intrin_group", "get_wmma_intrin_group", "x86"]
