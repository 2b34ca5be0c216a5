"""Marks the loops that may end early."""

from __future__ import annotations

from dataclasses import dataclass

from xdsl.dialects.func import FuncOp
from xdsl.pattern_rewriter import PatternRewriter

from xtir.dialects import tirx
from xtir.dialects.core import edits
from xtir.dialects.ir import to_attribute
from xtir.passes.analysis.loops import IRREGULAR, running_condition
from xtir.passes.manager.base import FunctionPass
from xtir.passes.manager.patterns import OpPattern, apply_patterns


class _Annotate(OpPattern[tirx.ForOp]):
    root = tirx.ForOp

    def rewrite(self, op: tirx.ForOp, rewriter: PatternRewriter) -> None:
        if running_condition(op) is not None:
            edits.set_attribute(op, IRREGULAR, to_attribute(1))


@dataclass(frozen=True)
class AnnotateIrregularLoop(FunctionPass):
    """Annotates each loop that has a `break` with `irregular_loop_mark`, so that its code ends there.

    The parser turns `break` into a flag, and a branch on it around the loop's body. Any loop of that form is
    marked. A `continue` becomes a plain branch, and needs no mark.
    """

    name = "annotate-irregular-loop"

    def run(self, function: FuncOp) -> None:
        apply_patterns(function, _Annotate())
