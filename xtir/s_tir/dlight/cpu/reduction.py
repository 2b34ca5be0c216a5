"""The rule for reductions."""

from xtir.schedule.dlight.cpu import Reduction

__all__ = ["Reduction"]
