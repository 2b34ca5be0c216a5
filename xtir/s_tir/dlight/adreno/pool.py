"""The rule for pooling."""

from xtir.schedule.dlight.adreno import Pool2D

__all__ = ["Pool2D"]
