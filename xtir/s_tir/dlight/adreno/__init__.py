"""The rules for Adreno GPUs."""

from xtir.s_tir.dlight.adreno import convolution, fallback, layout_transform, pool
from xtir.s_tir.dlight.adreno.convolution import Conv2d
from xtir.s_tir.dlight.adreno.fallback import Fallback
from xtir.s_tir.dlight.adreno.layout_transform import LayoutTransform
from xtir.s_tir.dlight.adreno.pool import Pool2D

__all__ = [
    "Conv2d", "Fallback", "LayoutTransform", "Pool2D", "convolution", "fallback", "layout_transform", "pool",
]  # fmt: skip
