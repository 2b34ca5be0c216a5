"""The rewrite pattern of each `sched` op. Importing a module registers its primitives."""

from xtir.schedule.primitives import (
    annotating,
    caches,
    getters,
    inlining,
    layout,
    loop_kinds,
    loops,
    padding,
    placement,
    reductions,
    reindexing,
)
from xtir.schedule.step import PRIMITIVES

__all__ = [
    "PRIMITIVES", "annotating", "caches", "getters", "inlining", "layout", "loop_kinds", "loops", "padding",
    "placement", "reductions", "reindexing",
]  # fmt: skip
