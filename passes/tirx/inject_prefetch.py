"""Fetches the memory of a loop's next iteration while the present one computes."""

from __future__ import annotations

import math
from collections.abc import Sequence
from dataclasses import dataclass

from xdsl.dialects.func import FuncOp
from xdsl.ir import SSAValue
from xdsl.pattern_rewriter import PatternRewriter

from xtir.dialects import buffers, edits, stir, tirx
from xtir.dialects.emitter import Emitter
from xtir.dialects.index import LANE, Expr, const, minimum
from xtir.dialects.index.expr import flat_index, product
from xtir.dialects.ir import from_attribute
from xtir.dialects.rewriting import find, walk
from xtir.dialects.tirx.annotations import PREFETCH_NEXT, VECTORS
from xtir.passes.analysis.accesses import Access, Analysis, Loop
from xtir.passes.analysis.op_costs import expanded_size
from xtir.passes.infrastructure import FunctionPass, OpPattern, apply_patterns, require_lowered

_LINE_BYTES = 64
_MOST_HINTS = 8
"""For one buffer in one iteration of the busiest loop."""


def _trips(loops: Sequence[Loop]) -> int:
    return math.prod(loop.extent.constant or 1 for loop in loops)


def _busiest(analysis: Analysis, outer: tirx.ForOp) -> tirx.ForOp | None:
    """The innermost serial loop in `outer` that runs the most ops."""
    serial = [loop for loop in find(outer, tirx.ForOp)[1:] if loop.kind == "serial"]
    leaves = [loop for loop in serial if not any(loop is not p and loop.is_ancestor(p) for p in serial)]

    def work(loop: tirx.ForOp) -> int:
        return sum(expanded_size(op) * _trips(analysis.at(op).loops) for op in walk(loop))

    return max(leaves, key=work, default=None)


def _range(access: Access, depth: int) -> tuple[Expr, int] | None:
    """The start and the length of what the loops from `depth` on reach, if they leave few gaps."""
    (index,), reach = access.op.exprs, 0
    loops = [loop for loop in access.loops[depth:] if loop.var in index.vars]
    for loop in loops:
        stride, extent = index.stride(loop.var), loop.extent.constant
        if stride is None or stride < 0 or extent is None:
            return None
        reach += stride * (extent - 1) * loop.step
    first = index.substitute({loop.var: loop.start for loop in loops})
    return (first, reach + 1) if reach < 2 * _trips(loops) else None


class _Inject(OpPattern[tirx.ForOp]):
    root = tirx.ForOp

    def rewrite(self, op: tirx.ForOp, rewriter: PatternRewriter) -> None:
        if (wanted := edits.pop_attribute(op, PREFETCH_NEXT)) is None:
            return
        analysis = Analysis(op)
        if (busiest := _busiest(analysis, op)) is None or busiest.body.first_op is None:
            return
        depth = analysis.depth(op) + 1
        inner = analysis.inside(busiest.body).loops[depth:]
        counters = [p for p in inner if p.step == 1 and not p.extent.vars & {q.var for q in inner}]
        trips = product(p.extent for p in counters)
        progress = flat_index([p.var.expr - p.start for p in counters], [p.extent for p in counters])
        hints: list[tuple[SSAValue, Expr]] = []
        only_vectors = from_attribute(wanted) == VECTORS
        for access in analysis.accesses(busiest if only_vectors else op):
            buffer, indices = access.op.buffer, access.op.exprs
            if op.is_ancestor(buffer.owner) or len(indices) != 1 or access.loaded(indices):
                continue
            lanes = {p.var for p in access.loops if getattr(p.op, "kind", "") == "vectorized"} | {LANE}
            if only_vectors and lanes.isdisjoint(indices[0].vars):
                continue
            if op.var in indices[0].vars and (found := _range(access, depth)) is not None:
                line, share = _LINE_BYTES // buffers.dtype_of(buffer).bytes, const(found[1]).ceildiv(trips)
                share = minimum(share, const(line)) if share.terms else share
                start = found[0].substitute({op.var: op.var.expr + op.step}) + progress * share
                lines = range(0, share.constant or 1, line)
                hints += [(buffer, start + line) for line in lines if len(lines) <= _MOST_HINTS]
        emitter = Emitter.before(busiest.body.first_op)
        for buffer, place in dict.fromkeys(hints):
            emitter.add(tirx.PrefetchOp.get(buffer, [place]))


@dataclass(frozen=True)
class InjectPrefetch(FunctionPass):
    """In a loop with the annotation `prefetch_next`, fetches the contiguous ranges of its next iteration.

    The hints are spread evenly over the inner loop that does the most work. If the annotation is "vectors",
    they are only for what that loop reads in vectors. Runs after `flatten-buffer`.
    """

    name = "inject-prefetch"

    def run(self, function: FuncOp) -> None:
        require_lowered(function, self.name, {stir.BlockOp: "lower-opaque-block"})
        apply_patterns(function, _Inject())
