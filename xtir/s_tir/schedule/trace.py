"""The record of a schedule."""

from xtir.schedule.core.trace import Trace

__all__ = ["Trace"]
