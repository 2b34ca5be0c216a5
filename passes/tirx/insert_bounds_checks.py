"""Guards the accesses that are not proved to be in bounds."""

from __future__ import annotations

from dataclasses import dataclass, field

from xdsl.dialects.func import FuncOp
from xdsl.pattern_rewriter import PatternRewriter

from xtir.dialects import tirx
from xtir.dialects.core import buffers
from xtir.dialects.index import LANE, ZERO, Expr, const, simplify
from xtir.dialects.kernels.emitter import Emitter
from xtir.dialects.support.errors import XtirError
from xtir.dialects.support.names import name_of
from xtir.passes.analysis.accesses import Analysis, conditions_of, is_vector
from xtir.passes.manager.base import FunctionPass, require_lowered
from xtir.passes.manager.patterns import OpPattern, apply_patterns


@dataclass
class CheckAccess(OpPattern[tirx.AccessOp]):
    root = tirx.AccessOp
    analysis: Analysis
    everywhere: bool = False
    checked: set[tirx.AccessOp] = field(default_factory=set)

    def rewrite(self, op: tirx.AccessOp, rewriter: PatternRewriter) -> None:
        if op in self.checked:
            return
        self.checked.add(op)
        context = self.analysis.at(op)
        facts = self.analysis.facts_for(op)
        enabled: list[Expr] = []
        exact = True
        if op.mask is not None:
            enabled, exact = conditions_of(op.mask, True)
            facts = facts.assume(map(context.resolve, enabled))
        for axis, (index, extent) in enumerate(zip(op.exprs, buffers.shape_of(op.buffer))):
            value = simplify(context.resolve(index), facts)
            if not self.everywhere and facts.proves_all([value, context.resolve(extent) - 1 - value]):
                continue
            if _is_checked(op, index, extent):
                continue
            subject = f"axis {axis} of {name_of(op.buffer)}"
            if not extent.terms:
                subject += f", of size {extent.offset}"
            emitter = Emitter.before(op)
            if op.lanes:
                if not exact or any(is_vector(v) for e in (index, *enabled) for v in e.vars - {LANE}):
                    if self.everywhere:
                        continue
                    raise XtirError(
                        "this vector access cannot be checked; write it as a T.vectorized loop", op
                    )
                loop = emitter.add(tirx.ForOp.get("lane", const(op.lanes), start=ZERO))
                index, *conditions = (e.substitute({LANE: loop.var.expr}) for e in (index, *enabled))
                emitter = emitter.into(loop.body).guard(conditions)
            emitter.add(tirx.CheckIndexOp.get(index, extent, subject))


def _is_checked(op: tirx.AccessOp, *exprs: object) -> bool:
    earlier = op.prev_op
    while earlier is not None and not (isinstance(earlier, tirx.CheckIndexOp) and earlier.exprs == exprs):
        earlier = earlier.prev_op
    return earlier is not None


@dataclass(frozen=True)
class InsertBoundsChecks(FunctionPass):
    """Puts a `tirx.check_index` before each index that is not proved to be inside its buffer.

    Runs after `lower-match-buffer`.
    """

    name = "insert-bounds-checks"

    def run(self, function: FuncOp) -> None:
        require_lowered(function, self.name, {tirx.ViewOp: "lower-match-buffer"})
        apply_patterns(function, CheckAccess(Analysis(function)))
