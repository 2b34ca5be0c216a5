"""The rule for a matrix times a vector."""

from xtir.schedule.dlight.cpu import GEMV

__all__ = ["GEMV"]
