"""Keeps a loop from running in parallel or as a vector when that could change its result."""

from __future__ import annotations

from dataclasses import dataclass

from xdsl.dialects.func import FuncOp
from xdsl.pattern_rewriter import PatternRewriter

from xtir.dialects import tirx
from xtir.dialects.support.errors import warn
from xtir.passes.analysis.accesses import Analysis
from xtir.passes.analysis.loops import ASSUME_INDEPENDENT, CONCURRENT_KINDS, obstacle
from xtir.passes.manager.base import FunctionPass
from xtir.passes.manager.patterns import OpPattern, apply_patterns


@dataclass
class _Serialize(OpPattern[tirx.ForOp]):
    root = tirx.ForOp
    analysis: Analysis

    def rewrite(self, op: tirx.ForOp, rewriter: PatternRewriter) -> None:
        if op.kind not in CONCURRENT_KINDS or ASSUME_INDEPENDENT in op.attributes:
            return
        if (found := obstacle(self.analysis, op, privatize=False)) is not None:
            message = (
                f"the {op.kind} loop {op.label} runs in order, because it may be that one iteration {found}; "
                f'if that cannot happen, annotate the loop with "{ASSUME_INDEPENDENT}"'
            )
            warn(message, op)
            op.set_kind("serial")


@dataclass(frozen=True)
class SerializeDependentLoops(FunctionPass):
    """Makes serial, with a warning, each parallel or vectorized loop that is not proved independent.

    Schedules prove this as they go; the pass is for loops that were written that way. It runs after
    `plan-and-update-buffer-allocation-location`, which gives iterations their own temporaries.
    """

    name = "serialize-dependent-loops"

    def run(self, function: FuncOp) -> None:
        apply_patterns(function, _Serialize(Analysis(function)))
