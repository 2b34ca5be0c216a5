"""The rule for any function."""

from xtir.schedule.dlight.gpu import Fallback

__all__ = ["Fallback"]
