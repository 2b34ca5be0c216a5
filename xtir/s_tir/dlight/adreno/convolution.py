"""The rule for convolutions."""

from xtir.schedule.dlight.adreno import Conv2d

__all__ = ["Conv2d"]
