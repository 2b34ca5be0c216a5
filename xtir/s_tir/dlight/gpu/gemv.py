"""The rule for a matrix times a vector."""

from xtir.schedule.dlight.gpu import GEMV

__all__ = ["GEMV"]
