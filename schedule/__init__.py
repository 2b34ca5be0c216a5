"""Schedules: their state and trace, the primitives, and the rules that choose a default."""
