"""Primitive functions, the expressions in them, and the passes on their loops and buffers."""

from __future__ import annotations

from typing import TYPE_CHECKING, Any

from xtir.dialects.sched.index_map import IndexMap
from xtir.dialects.support.target import TargetLike
from xtir.passes.manager.module import IRModule, PrimFunc
from xtir.passes.manager.python_passes import PassLike
from xtir.passes.pipeline import get_tir_pipeline, register_tir_pipeline
from xtir.script.ir_builder.tirx import operators as _operators
from xtir.script.ir_builder.tirx.expr import PrimExpr, Var, convert
from xtir.tirx import transform

if TYPE_CHECKING:
    from xtir.backends.runtime.executable import Executable

__all__ = [
    "IndexMap", "PrimExpr", "PrimFunc", "Var", "build", "const", "convert", "get_tir_pipeline",
    "register_tir_pipeline", "transform",
]  # fmt: skip

_BUILDER_NAMES = {"power": "pow", "all": "And", "any": "Or"}


def build(
    mod: IRModule | PrimFunc, target: TargetLike | None = None, pipeline: PassLike | str = "default"
) -> Executable:
    """`xtir.compile`, with `pipeline` as its `tir_pipeline`."""
    from xtir.compiler import compile

    return compile(mod, target, tir_pipeline=pipeline)


def const(value: float, dtype: str | None = None) -> PrimExpr:
    return convert(value) if dtype is None else _operators.NAMES["IntImm"](dtype, value)


def __getattr__(name: str) -> Any:
    """The functions of `T` on expressions, such as `exp` and `if_then_else`."""
    found = _operators.NAMES.get(_BUILDER_NAMES.get(name, name))
    if found is None:
        raise AttributeError(f"module 'xtir.tirx' has no attribute {name!r}")
    return found
