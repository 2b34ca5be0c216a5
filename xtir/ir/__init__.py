"""Modules, their comparison, and their MLIR text."""

from importlib import import_module
from typing import Any

from xtir.dialects.core.parsing import parse_mlir
from xtir.ir import instrument, transform
from xtir.ir.equality import assert_structural_equal, structural_equal
from xtir.passes.manager.module import BaseFunc, GlobalVar, IRModule
from xtir.script.ir_builder.base import Span

__all__ = [
    "BaseFunc",
    "GlobalVar",
    "IRModule",
    "Span",
    "assert_structural_equal",
    "instrument",
    "parse_mlir",
    "structural_equal",
    "transform",
]

_OF_RELAX = {"GenericConst": "Constant"} | {
    name: name for name in ("Call", "Constant", "Op", "Tuple", "TupleGetItem", "TupleType", "Var")
}


def __getattr__(name: str) -> Any:
    """The classes of Relax's expressions load when they are first used."""
    if name not in _OF_RELAX:
        raise AttributeError(f"module 'xtir.ir' has no attribute {name!r}")
    return getattr(import_module("xtir.script.ir_builder.relax.nodes"), _OF_RELAX[name])
