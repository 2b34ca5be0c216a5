"""The rule for normalizations."""

from xtir.schedule.dlight.gpu import RMSNorm

__all__ = ["RMSNorm"]
