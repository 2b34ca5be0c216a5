"""Makes every loop count from zero in steps of one."""

from __future__ import annotations

from dataclasses import dataclass

from xdsl.dialects.func import FuncOp
from xdsl.pattern_rewriter import PatternRewriter

from xtir.dialects import tirx
from xtir.dialects.kernels.rewriting import canonicalize
from xtir.passes.manager.base import FunctionPass
from xtir.passes.manager.patterns import OpPattern, apply_patterns


class _Canonicalize(OpPattern[tirx.ForOp]):
    root = tirx.ForOp

    def rewrite(self, op: tirx.ForOp, rewriter: PatternRewriter) -> None:
        canonicalize(op)


@dataclass(frozen=True)
class CanonicalizeLoop(FunctionPass):
    """Makes every loop count from zero in steps of one."""

    name = "canonicalize-loop"

    def run(self, function: FuncOp) -> None:
        apply_patterns(function, _Canonicalize())
