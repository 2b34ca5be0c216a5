"""Moves thread bindings outwards, and joins equal ones."""

from __future__ import annotations

from dataclasses import dataclass

from xdsl.dialects.func import FuncOp
from xdsl.pattern_rewriter import PatternRewriter

from xtir.dialects import tirx
from xtir.dialects.emitter import Emitter
from xtir.dialects.rewriting import ancestors, clone, erase, instantiate, move
from xtir.dialects.tirx.intrinsics import BLOCK_AXES
from xtir.passes.analysis.accesses import Analysis
from xtir.passes.analysis.threads import crossing, is_bound, is_known_outside
from xtir.passes.infrastructure import FunctionPass, OpPattern, apply_patterns


def _is_independent(loop: tirx.ForOp, within: tirx.ForOp) -> bool:
    analysis = Analysis(loop)
    return crossing(analysis.accesses(loop), analysis.depth(within), loop) is None


@dataclass
class _Lift(OpPattern[tirx.ForOp]):
    root = tirx.ForOp
    threads: bool
    changed: bool = True

    def rewrite(self, op: tirx.ForOp, rewriter: PatternRewriter) -> None:
        if op.kind == "thread_binding" and is_bound(op) and (self.threads or op.axis in BLOCK_AXES):
            self.changed = self.changed or self._join_next(op) or self._leave_parent(op)

    @staticmethod
    def _join_next(loop: tirx.ForOp) -> bool:
        other = loop.next_op
        if not isinstance(other, tirx.ForOp) or not any(map(is_bound, ancestors(loop))):
            return False
        if (other.kind, other.axis, other.exprs) != (loop.kind, loop.axis, loop.exprs) or other.attributes:
            return False
        joined = Emitter.before(loop).add(clone(loop))
        instantiate(other.body.ops, {other.var: joined.var.expr}, Emitter(joined.body.add_op))
        is_safe = _is_independent(joined, joined)
        for op in (loop, other) if is_safe else (joined,):
            erase(op)
        return is_safe

    @staticmethod
    def _leave_parent(loop: tirx.ForOp) -> bool:
        outer = loop.parent_op()
        if not isinstance(outer, tirx.ForOp) or outer.kind != "serial" or list(outer.body.ops) != [loop]:
            return False
        if not all(is_known_outside(e, outer) for e in loop.exprs) or not _is_independent(loop, outer):
            return False
        body = list(loop.body.ops)
        move([loop], Emitter.before(outer))
        move([outer], Emitter(loop.body.add_op))
        move(body, Emitter(outer.body.add_op))
        return True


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
