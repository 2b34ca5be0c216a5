"""The state of a schedule, and the flags of its blocks."""

from xtir.schedule.core.views import CachedFlags, ScheduleDebugMask, ScheduleState

__all__ = ["CachedFlags", "ScheduleDebugMask", "ScheduleState"]
