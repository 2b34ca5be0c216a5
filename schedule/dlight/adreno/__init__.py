"""The rules for Adreno, the GPU of Qualcomm's phones."""

from xtir.schedule.dlight.adreno.rules import Conv2d, Fallback, LayoutTransform, Pool2D, default_rules

__all__ = ["Conv2d", "Fallback", "LayoutTransform", "Pool2D", "default_rules"]
