"""Fetches the memory of a loop's next iteration while the present one computes."""

from __future__ import annotations

import math
from collections.abc import Sequence
from dataclasses import dataclass

from xdsl.dialects.func import FuncOp
from xdsl.pattern_rewriter import PatternRewriter

from xtir.dialects import stir, tirx
from xtir.dialects.core import buffers, edits
from xtir.dialects.index import LANE, Expr, const, minimum
from xtir.dialects.index.expr import flat_index, product
from xtir.dialects.ir import from_attribute
from xtir.dialects.kernels.emitter import Emitter
from xtir.dialects.kernels.rewriting import find, walk
from xtir.dialects.tirx.annotations import PREFETCH_NEXT, VECTORS
from xtir.passes.analysis.accesses import Access, Analysis, Loop
from xtir.passes.analysis.op_costs import expanded_size
from xtir.passes.manager.base import FunctionPass, require_lowered
from xtir.passes.manager.patterns import OpPattern, apply_patterns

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
    (index,) = access.op.exprs
    reach = 0
    loops = [loop for loop in access.loops[depth:] if loop.var in index.vars]
    for loop in loops:
        stride = index.stride(loop.var)
        extent = loop.extent.constant
        if stride is None or stride < 0 or extent is None:
            return None
        reach += stride * (extent - 1) * loop.step
    if reach >= 2 * _trips(loops):
        return None
    return index.substitute({loop.var: loop.start for loop in loops}), reach + 1


def _moves_with(access: Access, loop: tirx.ForOp) -> bool:
    """Whether it is a flat access, to a buffer from outside the loop, that the counter steers and no data."""
    indices = access.op.exprs
    if len(indices) != 1 or loop.var not in indices[0].vars:
        return False
    return not loop.is_ancestor(access.op.buffer.owner) and not access.loaded(indices)


def _is_in_vectors(access: Access) -> bool:
    lanes = {p.var for p in access.loops if isinstance(p.op, tirx.ForOp) and p.op.kind == "vectorized"}
    return not access.op.exprs[0].vars.isdisjoint({LANE, *lanes})


def _hints(access: Access, loop: tirx.ForOp, counters: Sequence[Loop]) -> list[Expr]:
    """The places to fetch in one iteration of the `counters`, which share the next range among them."""
    found = _range(access, access.analysis.depth(loop) + 1)
    if found is None:
        return []
    first, length = found
    line = _LINE_BYTES // buffers.dtype_of(access.op.buffer).bytes
    share = const(length).ceildiv(product(p.extent for p in counters))
    if share.terms:
        share = minimum(share, const(line))
    offsets = range(0, share.constant or 1, line)
    if len(offsets) > _MOST_HINTS:
        return []
    progress = flat_index([p.var.expr - p.start for p in counters], [p.extent for p in counters])
    start = first.substitute({loop.var: loop.var.expr + loop.step}) + progress * share
    return [start + offset for offset in offsets]


class _Inject(OpPattern[tirx.ForOp]):
    root = tirx.ForOp

    def rewrite(self, op: tirx.ForOp, rewriter: PatternRewriter) -> None:
        wanted = edits.pop_attribute(op, PREFETCH_NEXT)
        if wanted is None:
            return
        analysis = Analysis(op)
        busiest = _busiest(analysis, op)
        if busiest is None or busiest.body.first_op is None:
            return
        inner = analysis.inside(busiest.body).loops[analysis.depth(op) + 1 :]
        inner_variables = {loop.var for loop in inner}
        counters = [loop for loop in inner if loop.step == 1 and loop.extent.vars.isdisjoint(inner_variables)]
        if from_attribute(wanted) == VECTORS:
            accesses = [a for a in analysis.accesses(busiest) if _moves_with(a, op) and _is_in_vectors(a)]
        else:
            accesses = [a for a in analysis.accesses(op) if _moves_with(a, op)]
        hints = [(access.op.buffer, place) for access in accesses for place in _hints(access, op, counters)]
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
