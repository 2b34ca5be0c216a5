"""The rule for one reduction."""

from xtir.schedule.dlight.gpu import Reduction

__all__ = ["Reduction"]
