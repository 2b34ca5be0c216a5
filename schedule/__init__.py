"""Schedules: their state and trace, the primitives, and the rules that choose a default."""

from xtir.schedule import primitives as primitives  # which registers the pattern of each `sched` op
