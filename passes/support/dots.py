"""Chooses among a CPU's dot products as the current `PassContext` allows."""

from __future__ import annotations

from xtir.dialects.support.dots import Dot, choose_dot
from xtir.dialects.support.dtypes import DType
from xtir.dialects.support.target import Target
from xtir.passes.manager.context import PassContext


def usable_dot(
    target: Target, lhs: DType, rhs: DType, *, steps: int, rows: int | None, short_steps: int = 0
) -> Dot | None:
    """As `choose_dot`, but with `strict_math` none on floats, as those do not round as IEEE 754 says."""
    if lhs.is_float and PassContext.current().option("strict_math"):
        return None
    return choose_dot(target, lhs, rhs, steps=steps, rows=rows, short_steps=short_steps)
