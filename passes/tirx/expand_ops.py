"""Replaces the ops of other dialects by their expansions."""

from __future__ import annotations

from dataclasses import dataclass

from xdsl.dialects.func import FuncOp
from xdsl.pattern_rewriter import PatternRewriter

from xtir.dialects.core.traits import HasExpansion
from xtir.dialects.kernels.expansion import expand
from xtir.dialects.kernels.function import is_known
from xtir.passes.manager.base import FunctionPass
from xtir.passes.manager.patterns import OpPattern, apply_patterns


class _Expand(OpPattern[HasExpansion]):
    root = HasExpansion

    def rewrite(self, op: HasExpansion, rewriter: PatternRewriter) -> None:
        expand(op, keeps=is_known)


@dataclass(frozen=True)
class ExpandOps(FunctionPass):
    """Replaces each op of another dialect that has an expansion by the ops of that, so that these vectorize.

    xtir's own ops stay, as a back end may have an instruction for them.
    """

    name = "expand-ops"

    def run(self, function: FuncOp) -> None:
        apply_patterns(function, _Expand())
