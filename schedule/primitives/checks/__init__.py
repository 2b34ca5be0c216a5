"""The preconditions that several primitives share. Each `require_` function raises a `ScheduleError`."""
