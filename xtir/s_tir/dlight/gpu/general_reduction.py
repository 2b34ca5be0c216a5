"""The rule for several reductions."""

from xtir.schedule.dlight.gpu import GeneralReduction

__all__ = ["GeneralReduction"]
