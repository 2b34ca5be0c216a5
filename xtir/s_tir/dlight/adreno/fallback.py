"""The rule for any function."""

from xtir.schedule.dlight.adreno import Fallback

__all__ = ["Fallback"]
