"""Simplifies index expressions, and removes the loops, branches and masks that they decide."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass

from xdsl.dialects.func import FuncOp
from xdsl.ir import Operation, SSAValue
from xdsl.pattern_rewriter import PatternRewriter

from xtir.dialects import stir, tirx
from xtir.dialects.core import buffers
from xtir.dialects.core.indexed import IndexedOp
from xtir.dialects.index import Expr, simplify, simplify_conditions
from xtir.dialects.kernels import scalar
from xtir.dialects.kernels.emitter import Emitter
from xtir.dialects.kernels.rewriting import find, move, remove_dead_code, replace_value, substitute
from xtir.dialects.support import dtypes
from xtir.dialects.tirx.annotations import FAST_EXP
from xtir.passes.analysis.accesses import Analysis
from xtir.passes.manager.base import FunctionPass
from xtir.passes.manager.patterns import OpPattern, apply_patterns


def _replace(op: Operation, value: SSAValue, rewriter: PatternRewriter) -> None:
    replace_value(op.results[0], value)
    rewriter.erase(op)


def _conditions(op: IndexedOp) -> Sequence[Expr]:
    """Those of its expressions that are conditions. They come last."""
    if isinstance(op, tirx.TestOp):
        return op.exprs
    if isinstance(op, stir.BlockOp):
        return op.predicate
    return ()


@dataclass
class _SimplifyIndices(OpPattern[IndexedOp]):
    root = IndexedOp
    analysis: Analysis

    def rewrite(self, op: IndexedOp, rewriter: PatternRewriter) -> None:
        if isinstance(op, buffers.ShapeOp):
            return
        facts = self.analysis.facts_for(op)
        conditions = _conditions(op)
        indices = op.exprs[: len(op.exprs) - len(conditions)]
        exprs = [simplify(index, facts, fold_variables=True) for index in indices]
        if conditions:
            exprs += simplify_conditions(conditions, facts, fold_variables=True)
        if exprs != list(op.exprs):
            op.set_exprs(exprs)
        if isinstance(op, tirx.TestOp) and not any(e.terms for e in exprs):
            _replace(op, Emitter.before(op).constant(not exprs, dtypes.BOOL, op.lanes), rewriter)
        elif isinstance(op, tirx.CheckIndexOp):
            if facts.proves_all([exprs[0], exprs[1] - 1 - exprs[0]]):
                rewriter.erase(op)
        elif isinstance(op, stir.BlockOp) and op.predicate == (Expr({}, -1),):
            rewriter.erase(op)


def _says_more(loop: tirx.ForOp) -> bool:
    """Whether a later pass needs its annotations."""
    return FAST_EXP in loop.attributes or _copies_to_shared(loop)


def _copies_to_shared(loop: tirx.ForOp) -> bool:
    """Such a scope is still of use to `inject-ptx-async-copy`."""
    if "async_scope" not in loop.attributes:
        return False
    return any(buffers.is_shared(store.buffer) for store in find(loop, tirx.StoreOp))


@dataclass
class _RemoveShortLoop(OpPattern[tirx.ForOp]):
    root = tirx.ForOp
    analysis: Analysis

    def rewrite(self, op: tirx.ForOp, rewriter: PatternRewriter) -> None:
        if self.analysis.at(op).facts.proves(op.start - op.stop):
            rewriter.erase(op)
        elif op.extent == 1 and op.thread is None and not _says_more(op):
            substitute({op.var: op.start})
            move(op.body.ops, Emitter.before(op))
            rewriter.erase(op)


class _FoldBranch(OpPattern[tirx.IfOp]):
    root = tirx.IfOp

    def rewrite(self, op: tirx.IfOp, rewriter: PatternRewriter) -> None:
        op.canonicalize(rewriter)


class _FoldMask(OpPattern[tirx.AccessOp]):
    root = tirx.AccessOp

    def rewrite(self, op: tirx.AccessOp, rewriter: PatternRewriter) -> None:
        op.fold_mask(rewriter)


class _FoldLogic(OpPattern[Operation]):
    root = (tirx.LanewiseOp, *(scalar.OPS[f"arith.{name}"] for name in ("select", "andi", "ori")))

    def rewrite(self, op: Operation, rewriter: PatternRewriter) -> None:
        opcode = scalar.opcode(op)
        if opcode == "arith.select":
            condition, if_true, if_false = op.operands
            holds = scalar.constant_value(condition)
            if holds is not None:
                _replace(op, if_true if holds else if_false, rewriter)
            return
        if isinstance(op, tirx.LanewiseOp) or dtypes.of(op.results[0].type) is not dtypes.BOOL:
            return
        neutral = opcode == "arith.andi"
        for known, other in (op.operands[:], op.operands[::-1]):
            value = scalar.constant_value(known)
            if value is None:
                continue
            if bool(value) == neutral:
                _replace(op, other, rewriter)
            else:
                _replace(op, known, rewriter)
            return


def fold_conditions(root: Operation) -> None:
    """Remove the branches and the logic that constants decide, and what is then unused."""
    apply_patterns(root, _FoldBranch(), _FoldLogic())
    remove_dead_code(root)


@dataclass(frozen=True)
class StmtSimplify(FunctionPass):
    """Simplifies index expressions under the ranges and conditions around them.

    It removes decided branches, masks and checks, loops of no or one iteration, and unused values.
    It never rewrites arithmetic on values, which may wrap or round.
    """

    name = "stmt-simplify"

    def run(self, function: FuncOp) -> None:
        analysis = Analysis(function)
        patterns = (
            _SimplifyIndices(analysis),
            _RemoveShortLoop(analysis),
            _FoldBranch(),
            _FoldMask(),
            _FoldLogic(),
        )
        apply_patterns(function, *patterns)
        remove_dead_code(function)
