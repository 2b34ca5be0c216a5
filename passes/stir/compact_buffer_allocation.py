"""Shrinks each temporary to the window that is accessed while it lives."""

from __future__ import annotations

import math
from collections.abc import Sequence
from dataclasses import dataclass

from xdsl.dialects.func import FuncOp
from xdsl.pattern_rewriter import PatternRewriter

from xtir.dialects import tirx
from xtir.dialects.core import buffers
from xtir.dialects.core.dominance import dominates
from xtir.dialects.index import ZERO, Expr, simplify
from xtir.dialects.index.ranges import interval
from xtir.dialects.kernels.emitter import Emitter
from xtir.dialects.kernels.rewriting import replace_value
from xtir.dialects.support.names import name_of
from xtir.passes.analysis.accesses import Access, Analysis, Context, has_fixed_layout
from xtir.passes.analysis.images import Span
from xtir.passes.analysis.regions import hull, tile, union
from xtir.passes.analysis.threads import Variance, threads_around
from xtir.passes.manager.base import FunctionPass
from xtir.passes.manager.patterns import OpPattern, apply_patterns

_MOST_GUESSED_ELEMENTS = 1 << 22


def _for_launched_threads(span: Span, op: tirx.AllocOp, context: Context) -> Span | None:
    """Threads that run together have a shared buffer in common, and each may use another window of it."""
    launches = [loop for loop in threads_around(op) if loop.is_lockstep]
    if not launches:
        return span
    ranges = {loop.var: (loop.start, loop.stop) for loop in launches}
    variance = Variance(launches[0], buffers.is_per_thread)

    def widened(bounds: Sequence[Expr], side: int) -> tuple[Expr, ...]:
        ends = (interval(bound, ranges, context.facts) for bound in bounds)
        found = (simplify(end[side], context.facts) for end in ends if end is not None)
        return tuple(end for end in found if not variance.of(*(variable.value for variable in end.vars)))

    lows, highs = widened(span.lows, 0), widened(span.highs, 1)
    return Span(lows, highs) if lows and highs else None


@dataclass
class _Compact(OpPattern[tirx.AllocOp]):
    root = tirx.AllocOp
    analysis: Analysis
    is_strict: bool

    def rewrite(self, op: tirx.AllocOp, rewriter: PatternRewriter) -> None:
        accesses = self.analysis.accesses_to(op.buffer)
        if not accesses or has_fixed_layout(op.buffer):
            return
        windows = [self._window(op, accesses, axis) for axis in range(len(op.shape))]
        # A constant in place of a symbolic size may be far more than the call needs.
        guessed = {axis for axis, (_, e) in enumerate(windows) if op.shape[axis].terms and not e.terms}
        if math.prod(windows[axis][1].offset for axis in guessed) > _MOST_GUESSED_ELEMENTS:
            for axis in guessed:
                windows[axis] = ZERO, op.shape[axis]
        if [extent for _, extent in windows] == list(op.shape):
            return
        origin, shape = zip(*windows)
        dtype = buffers.dtype_of(op.buffer)
        scope = buffers.scope_of(op.buffer)
        compact = Emitter.before(op).add(tirx.AllocOp.get(name_of(op.buffer), dtype, shape, scope))
        for user in {use.operation: None for use in op.buffer.uses}:
            if isinstance(user, tirx.AccessOp | tirx.PlaceOp | tirx.ViewOp | tirx.OpaqueAccessOp):
                context = self.analysis.at(user)
                facts = self.analysis.facts_for(user)
                places = [simplify(context.resolve(e), facts, fold_variables=True) for e in user.exprs]
                shifted = [place - start for place, start in zip(places, origin)]
                user.set_exprs(shifted + places[len(origin) :])
        replace_value(op.buffer, compact.buffer)
        rewriter.erase(op)

    def _window(self, op: tirx.AllocOp, accesses: list[Access], axis: int) -> tuple[Expr, Expr]:
        context = self.analysis.at(op)
        whole = op.shape[axis]
        span = union([hull(a.indices[axis], a, len(context.loops)) for a in accesses], context.facts)
        if span is not None and buffers.is_shared(op.buffer):
            span = _for_launched_threads(span, op, context)
        if span is None:
            return ZERO, whole
        start, extent = tile(span, context)
        if not all(dominates(v.value, op) for v in start.vars | extent.vars):
            return ZERO, whole
        smaller = context.facts.proves(whole - extent - 1) or (bool(whole.terms) and not extent.terms)
        if smaller or (not self.is_strict and extent != whole):
            return start, extent
        return ZERO, whole


@dataclass(frozen=True)
class CompactBufferAllocation(FunctionPass):
    """Shrinks each temporary to the window that is accessed while it lives.

    With `is_strict`, an axis of constant size never grows. Without, it takes the size of its window.
    """

    name = "compact-buffer-allocation"
    is_strict: bool = True

    def run(self, function: FuncOp) -> None:
        apply_patterns(function, _Compact(Analysis(function), self.is_strict))
