"""Moves each allocation into the innermost loop that it can live in."""

from __future__ import annotations

from dataclasses import dataclass

from xdsl.dialects.func import FuncOp
from xdsl.pattern_rewriter import PatternRewriter

from xtir.dialects import buffers, tirx
from xtir.dialects.emitter import Emitter
from xtir.dialects.rewriting import ancestors, move
from xtir.passes.analysis.accesses import Analysis
from xtir.passes.analysis.dependence import carried
from xtir.passes.analysis.loops import is_private
from xtir.passes.analysis.threads import threads_around
from xtir.passes.infrastructure import FunctionPass, OpPattern, apply_patterns


@dataclass
class _Sink(OpPattern[tirx.AllocOp]):
    root = tirx.AllocOp
    analysis: Analysis

    def rewrite(self, op: tirx.AllocOp, rewriter: PatternRewriter) -> None:
        users = [use.operation for use in op.buffer.uses]
        if not users:
            rewriter.erase(op)
            return
        around = [
            loop for loop in ancestors(users[0]) if isinstance(loop, tirx.ForOp) and not loop.is_ancestor(op)
        ]
        around = [loop for loop in around if all(map(loop.is_ancestor, users))]
        home = next((loop for loop in around if self._is_home(op, loop)), None)
        if home is not None:
            assert home.body.first_op is not None
            move([op], Emitter.before(home.body.first_op))

    def _is_home(self, op: tirx.AllocOp, loop: tirx.ForOp) -> bool:
        launches = [p for p in (loop, *threads_around(loop)) if p.is_lockstep]
        if buffers.is_shared(op.buffer) and launches:
            return False
        if not buffers.is_per_thread(op.buffer) and not all(p.is_ancestor(op) for p in launches):
            return False  # another thread may overwrite what this one wrote
        if not is_private(self.analysis, op.buffer, loop):
            return False
        # Lanes that have their own elements anyway gain nothing from a buffer each.
        accesses = self.analysis.accesses_to(op.buffer)
        return loop.kind != "vectorized" or carried(accesses, self.analysis.depth(loop)) is not None


@dataclass(frozen=True)
class PlanAndUpdateBufferAllocationLocation(FunctionPass):
    """Moves each allocation into the innermost loop whose every iteration writes what it reads of the buffer.

    A buffer that may carry a value from one iteration to the next stays outside that loop.
    """

    name = "plan-and-update-buffer-allocation-location"

    def run(self, function: FuncOp) -> None:
        apply_patterns(function, _Sink(Analysis(function)))
