"""Records what kind each kernel is."""

from __future__ import annotations

from dataclasses import dataclass

from xdsl.dialects.func import FuncOp

from xtir.dialects.core import edits
from xtir.dialects.ir import to_attribute
from xtir.passes.analysis.kernels import OP_PATTERN, pattern_of
from xtir.passes.manager.base import FunctionPass


@dataclass(frozen=True)
class AnnotateTIROpPattern(FunctionPass):
    """Gives each kernel an `op_pattern` for `fuse-ops`, from its accesses. One that it has stays.

    The kinds are elementwise (0), broadcast (1), injective (2), reduction (3), contraction (4), opaque (8).
    """

    name = "annotate-tir-op-pattern"

    def run(self, function: FuncOp) -> None:
        if OP_PATTERN not in function.attributes:
            edits.set_attribute(function, OP_PATTERN, to_attribute(int(pattern_of(function))))
