"""Moves thread bindings outwards, and joins equal ones."""

from __future__ import annotations

from dataclasses import dataclass

from xdsl.dialects.func import FuncOp
from xdsl.pattern_rewriter import PatternRewriter

from xtir.dialects import tirx
from xtir.dialects.gpux import BLOCK_AXES
from xtir.dialects.kernels.emitter import Emitter
from xtir.dialects.kernels.rewriting import ancestors, clone, erase, instantiate, move
from xtir.passes.analysis.accesses import Analysis
from xtir.passes.analysis.threads import crossing, is_bound, is_known_outside
from xtir.passes.manager.base import FunctionPass
from xtir.passes.manager.patterns import OpPattern, apply_patterns


def _is_independent(loop: tirx.ForOp, within: tirx.ForOp) -> bool:
    analysis = Analysis(loop)
    return crossing(analysis.accesses(loop), analysis.depth(within), loop) is None


def _join_next(loop: tirx.ForOp) -> bool:
    """Try to make one loop of `loop` and the one after it."""
    other = loop.next_op
    if not isinstance(other, tirx.ForOp) or not any(map(is_bound, ancestors(loop))):
        return False
    if (other.kind, other.axis, other.exprs) != (loop.kind, loop.axis, loop.exprs) or other.attributes:
        return False
    joined = Emitter.before(loop).add(clone(loop))
    instantiate(other.body.ops, {other.var: joined.var.expr}, Emitter(joined.body.add_op))
    if not _is_independent(joined, joined):
        erase(joined)
        return False
    erase(loop)
    erase(other)
    return True


def _leave_parent(loop: tirx.ForOp) -> bool:
    """Try to exchange `loop` with the serial loop around it."""
    outer = loop.parent_op()
    if not isinstance(outer, tirx.ForOp) or outer.kind != "serial" or list(outer.body.ops) != [loop]:
        return False
    if not all(is_known_outside(bound, outer) for bound in loop.exprs) or not _is_independent(loop, outer):
        return False
    body = list(loop.body.ops)
    move([loop], Emitter.before(outer))
    move([outer], Emitter(loop.body.add_op))
    move(body, Emitter(outer.body.add_op))
    return True


@dataclass
class _Lift(OpPattern[tirx.ForOp]):
    root = tirx.ForOp
    threads: bool
    changed: bool = True

    def rewrite(self, op: tirx.ForOp, rewriter: PatternRewriter) -> None:
        may_move = op.kind == "thread_binding" and is_bound(op) and (self.threads or op.axis in BLOCK_AXES)
        if may_move and not self.changed:
            self.changed = _join_next(op) or _leave_parent(op)


@dataclass(frozen=True)
class LiftThreadBinding(FunctionPass):
    """Joins neighbouring loops of one kernel that have the same binding, and lifts them out of serial loops.

    It does so only where no two iterations then share an element. A `blockIdx` loop that leaves a serial one
    takes one launch in place of many. Without `threads`, only `blockIdx` loops move.
    """

    name = "lift-thread-binding"

    threads: bool = True

    def run(self, function: FuncOp) -> None:
        pattern = _Lift(self.threads)
        while pattern.changed:
            pattern.changed = False
            apply_patterns(function, pattern)
