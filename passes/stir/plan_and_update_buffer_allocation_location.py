"""Moves each allocation into the innermost loop that it can live in."""

from __future__ import annotations

from dataclasses import dataclass

from xdsl.dialects.func import FuncOp
from xdsl.pattern_rewriter import PatternRewriter

from xtir.dialects import tirx
from xtir.dialects.core import buffers
from xtir.dialects.kernels.emitter import Emitter
from xtir.dialects.kernels.rewriting import ancestors, move
from xtir.passes.analysis.accesses import Analysis
from xtir.passes.analysis.dependence import carried
from xtir.passes.analysis.loops import is_private
from xtir.passes.analysis.threads import threads_around
from xtir.passes.manager.base import FunctionPass
from xtir.passes.manager.patterns import OpPattern, apply_patterns


@dataclass
class _Sink(OpPattern[tirx.AllocOp]):
    root = tirx.AllocOp
    analysis: Analysis

    def rewrite(self, op: tirx.AllocOp, rewriter: PatternRewriter) -> None:
        users = [use.operation for use in op.buffer.uses]
        if not users:
            rewriter.erase(op)
            return
        for loop in ancestors(users[0]):
            if loop.is_ancestor(op):
                return
            if isinstance(loop, tirx.ForOp) and all(map(loop.is_ancestor, users)) and self._is_home(op, loop):
                assert loop.body.first_op is not None
                move([op], Emitter.before(loop.body.first_op))
                return

    def _is_home(self, op: tirx.AllocOp, loop: tirx.ForOp) -> bool:
        launches = [p for p in (loop, *threads_around(loop)) if p.is_lockstep]
        if buffers.is_shared(op.buffer) and launches:
            return False
        if not buffers.is_per_thread(op.buffer) and not all(p.is_ancestor(op) for p in launches):
            return False  # another thread may overwrite what this one wrote
        if not is_private(self.analysis, op.buffer, loop):
            return False
        if loop.kind != "vectorized":
            return True
        # Lanes that have their own elements anyway gain nothing from a buffer each.
        return carried(self.analysis.accesses_to(op.buffer), self.analysis.depth(loop)) is not None


@dataclass(frozen=True)
class PlanAndUpdateBufferAllocationLocation(FunctionPass):
    """Moves each allocation into the innermost loop whose every iteration writes what it reads of the buffer.

    A buffer that may carry a value from one iteration to the next stays outside that loop.
    """

    name = "plan-and-update-buffer-allocation-location"

    def run(self, function: FuncOp) -> None:
        apply_patterns(function, _Sink(Analysis(function)))
