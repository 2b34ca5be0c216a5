"""Modules, their comparison, and their MLIR text."""

from xtir.dialects.core.parsing import parse_mlir
from xtir.ir import instrument, transform
from xtir.passes.manager.module import IRModule
from xtir.script.equality import assert_structural_equal, structural_equal
from xtir.script.ir_builder.base import Span
from xtir.script.ir_builder.ir import GlobalVar

__all__ = [
    "GlobalVar",
    "IRModule",
    "Span",
    "assert_structural_equal",
    "instrument",
    "parse_mlir",
    "structural_equal",
    "transform",
]
