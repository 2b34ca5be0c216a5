"""The base of rules for CPUs."""

from xtir.schedule.dlight.rule import CPUScheduleRule

__all__ = ["CPUScheduleRule"]
