"""The rules for Adreno GPUs."""

from xtir.schedule.dlight.adreno import Conv2d, Fallback, LayoutTransform, Pool2D

__all__ = ["Conv2d", "Fallback", "LayoutTransform", "Pool2D"]
