"""The rule for a matrix times a few vectors."""

from xtir.schedule.dlight.gpu import LowBatchGEMV

__all__ = ["LowBatchGEMV"]
