"""The rule for transpositions."""

from xtir.schedule.dlight.gpu import Transpose

__all__ = ["Transpose"]
