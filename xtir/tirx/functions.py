"""The functions of `tirx` that TVMScript does not have."""

from __future__ import annotations

from functools import partial, reduce
from typing import TYPE_CHECKING, Any

from xtir.passes.manager.module import IRModule, PrimFunc
from xtir.script.ir_builder.tirx import expr
from xtir.script.ir_builder.tirx.expr import DTypeLike, Operand, PrimExpr

if TYPE_CHECKING:
    from xtir.backends.runtime.executable import Executable
    from xtir.dialects.support.target import TargetLike
    from xtir.passes.manager.python_passes import PassLike
    from xtir.schedule.core.schedule import Schedule


def const(value: float, dtype: DTypeLike | None = None) -> PrimExpr:
    return expr.convert(value) if dtype is None else expr.cast(value, dtype)


def all(*conditions: Operand) -> PrimExpr:
    return reduce(partial(expr.logical, "and"), conditions, expr.convert(True))


def any(*conditions: Operand) -> PrimExpr:
    return reduce(partial(expr.logical, "or"), conditions, expr.convert(False))


def build(
    mod: PrimFunc | IRModule, target: TargetLike | None = None, pipeline: PassLike | str | None = "default"
) -> Executable:
    """`xtir.compile`, for PrimFuncs."""
    from xtir.compiler import compile

    return compile(mod, target, tir_pipeline=pipeline or "default")


def create_schedule(mod: PrimFunc | IRModule, **options: Any) -> Schedule:
    """`s_tir.Schedule(mod)`."""
    from xtir.schedule.core.schedule import Schedule

    return Schedule(mod, **options)
