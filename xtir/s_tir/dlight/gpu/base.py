"""The base of rules for any GPU."""

from xtir.schedule.dlight.rule import GPUScheduleRule

__all__ = ["GPUScheduleRule"]
