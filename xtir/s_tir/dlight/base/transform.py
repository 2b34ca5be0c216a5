"""The pass that applies rules."""

from xtir.schedule.dlight.apply import ApplyDefaultSchedule

__all__ = ["ApplyDefaultSchedule"]
