"""What a rule is."""

from xtir.schedule.dlight.rule import ScheduleRule

__all__ = ["ScheduleRule"]
