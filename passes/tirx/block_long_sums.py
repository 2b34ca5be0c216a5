"""Adds up long float32 sums a block at a time, so that their error does not grow with their length."""

from __future__ import annotations

import math
from dataclasses import dataclass

from xdsl.dialects import arith
from xdsl.dialects.func import FuncOp
from xdsl.ir import SSAValue
from xdsl.pattern_rewriter import PatternRewriter

from xtir.dialects import stir, tirx
from xtir.dialects.core import buffers
from xtir.dialects.index import Expr, Var, const, minimum, simplify
from xtir.dialects.index.expr import flat_index, product, variables
from xtir.dialects.kernels.emitter import Emitter
from xtir.dialects.kernels.rewriting import ancestors, find, move
from xtir.dialects.support.dtypes import FLOAT32
from xtir.passes.analysis.accesses import Access, Analysis, Loop
from xtir.passes.analysis.kernels import IS_SCHEDULED
from xtir.passes.analysis.reductions import Update, update_of
from xtir.passes.manager.base import FunctionPass, require_lowered
from xtir.passes.manager.patterns import OpPattern, apply_patterns


@dataclass(frozen=True)
class _Lengths:
    longest: int
    """The most steps that are left as they are."""
    block: int


_OF_SUMS = _Lengths(1024, 512)
_OF_PRODUCTS = _Lengths(8192, 2048)
"""Their tiles fill the registers, so the end of a block costs more; and their errors cancel more."""


@dataclass
class _Sum:
    """What one store accumulates during a loop."""

    buffer: SSAValue
    indices: list[Expr]
    elements: list[Loop]
    """The inner loops that choose the element."""
    most_elements: int
    conditions: list[Expr]
    """Under which those loops give an element of the sum."""
    steps: Expr
    """The terms for each element in one iteration."""
    most_steps: int | None
    lengths: _Lengths

    def is_long(self, iterations: int | None) -> bool:
        if iterations is None or self.most_steps is None:
            return True
        return iterations * self.most_steps > self.lengths.longest

    @property
    def iterations_in_block(self) -> int:
        if self.most_steps is None:
            return 1
        return max(self.lengths.block // max(self.most_steps, 1), 1)


def _adds_products(update: Update) -> bool:
    terms = (operand.owner for op in update.chain for operand in op.operands)
    return any(isinstance(term, arith.MulfOp) and term.lhs is not term.rhs for term in terms)


def _sum_of(access: Access, update: Update, depth: int) -> _Sum | None:
    """`depth` is that of the loop. None unless the store meets the same elements in each iteration."""
    loop, *inner = access.loops[depth:]
    assert loop.op is not None
    indices = [access.context.resolve(index) for index in access.op.exprs]
    used = variables(indices)
    if loop.var in used or access.loaded(indices, depth):
        return None
    if not all(isinstance(p.op, tirx.ForOp) and not p.op.axis for p in inner):
        return None
    elements = [p for p in inner if p.var in used]
    if any(access.varying([p.start, p.stop], depth) for p in elements):
        return None
    most_elements = access.analysis.at(loop.op).facts.upper_bound(product(p.extent for p in elements))
    if most_elements is None:
        return None

    own = {p.var for p in elements}
    conditions = [c for guard in access.context.guards if guard.depth > depth for c in guard.conditions]
    conditions = [c for c in conditions if access.varying([c], depth) <= own]
    for index, extent in zip(indices, buffers.shape_of(access.op.buffer)):
        conditions += [index, extent - 1 - index]
    steps = product(p.extent for p in inner if p.var not in used)
    lengths = _OF_SUMS
    if _adds_products(update):
        lengths = _OF_PRODUCTS
    most_steps = access.facts.upper_bound(steps)
    if most_steps is not None and most_steps > lengths.longest:
        most_steps = None
    if access.varying([steps], depth):
        steps = const(most_steps or lengths.longest)
    return _Sum(access.op.buffer, indices, elements, most_elements, conditions, steps, most_steps, lengths)


def _sums_into(accesses: list[Access], depth: int) -> list[_Sum]:
    """None at all, unless each access is part of an update or starts a sum in the first iteration."""
    sums: list[_Sum] = []
    loads = {access.op for access in accesses if not access.writes}
    for access in accesses:
        if not access.writes:
            continue
        if not isinstance(access.op, tirx.StoreOp):
            return []
        loop = access.loops[depth]
        update = update_of(access.op)
        if update is None:
            if not access.facts.proves(loop.start - loop.var.expr):
                return []
            continue
        if update.combiner != "arith.addf":
            return []
        found = _sum_of(access, update, depth)
        if found is None:
            return []
        sums.append(found)
        loads.discard(update.load)
    if loads:
        return []
    return sums


def _sums_in(loop: tirx.ForOp, analysis: Analysis) -> list[_Sum]:
    by_buffer: dict[SSAValue, list[Access]] = {}
    for access in analysis.accesses(loop):
        if buffers.dtype_of(access.buffer) is FLOAT32 and not loop.is_ancestor(access.op.buffer.owner):
            by_buffer.setdefault(access.buffer, []).append(access)
    depth = analysis.depth(loop)
    return [found for accesses in by_buffer.values() for found in _sums_into(accesses, depth)]


def _loops_around_sums(function: FuncOp) -> list[tirx.ForOp]:
    """The serial loops that may accumulate many terms: a quick test, before any proof."""
    found: dict[tirx.ForOp, None] = {}
    for store in find(function, tirx.StoreOp):
        if not isinstance(store.value.owner, arith.AddfOp | arith.SubfOp):
            continue
        used = variables(store.exprs)
        steps = const(1)
        for loop in ancestors(store):
            if loop.is_ancestor(store.buffer.owner):
                break
            if isinstance(loop, tirx.ForOp) and loop.var not in used:
                steps *= loop.extent
                if loop.kind == "serial" and (steps.terms or steps.offset > _OF_SUMS.longest):
                    found[loop] = None
    return list(found)


class _Totals:
    """The blocks of a sum that have ended, added up for each of its elements."""

    def __init__(self, sum: _Sum, emitter: Emitter, conditions: list[Expr]) -> None:
        self.sum = sum
        self.conditions = conditions
        size = const(max(sum.most_elements, 0))
        self.buffer = emitter.value(tirx.AllocOp.get("totals", FLOAT32, [size], "local"))
        inner, _, place = self._over_elements(emitter)
        inner.add(tirx.StoreOp.get(inner.constant(-0.0, FLOAT32), self.buffer, [place]))

    def _over_elements(self, emitter: Emitter) -> tuple[Emitter, dict[Var, Expr], Expr]:
        """Loops of the same kinds as the sum's own, so that what was in registers stays there."""
        emitter = emitter.guard(self.conditions)
        renamed: dict[Var, Expr] = {}
        counters: list[Expr] = []
        for loop in self.sum.elements:
            assert isinstance(loop.op, tirx.ForOp)
            copy = emitter.add(tirx.ForOp.get(loop.op.label, loop.extent, loop.op.kind))
            emitter = emitter.into(copy.body)
            renamed[loop.var] = loop.start + copy.var.expr * loop.step
            counters.append(copy.var.expr)
        return emitter, renamed, flat_index(counters, [loop.extent for loop in self.sum.elements])

    def end_block(self, emitter: Emitter, is_last: Expr) -> None:
        """The next block starts from what the total lost by rounding. After the last, the sum is whole."""
        emitter, renamed, place = self._over_elements(emitter)
        emitter = emitter.guard([condition.substitute(renamed) for condition in self.sum.conditions])
        indices = [index.substitute(renamed) for index in self.sum.indices]
        block = emitter.value(tirx.LoadOp.get(self.sum.buffer, indices))
        before = emitter.value(tirx.LoadOp.get(self.buffer, [place]))
        total = emitter.op("arith.addf", before, block)
        lost = emitter.op("arith.subf", block, emitter.op("arith.subf", total, before))
        infinity = emitter.constant(math.inf, FLOAT32)
        is_finite = emitter.op("arith.cmpf", emitter.op("math.absf", total), infinity, predicate="olt")
        lost = emitter.op("arith.select", is_finite, lost, emitter.constant(0, FLOAT32))
        rest = emitter.op("arith.select", emitter.test([is_last]), total, lost)
        emitter.add(tirx.StoreOp.get(total, self.buffer, [place]))
        emitter.add(tirx.StoreOp.get(rest, self.sum.buffer, indices))


@dataclass
class _Block(OpPattern[tirx.ForOp]):
    root = tirx.ForOp
    sums: dict[tirx.ForOp, list[_Sum]]

    def rewrite(self, op: tirx.ForOp, rewriter: PatternRewriter) -> None:
        sums = self.sums.pop(op, None)
        if not sums:
            return
        emitter = Emitter.before(op)
        totals: list[_Totals] = []
        for sum in sums:
            is_long = op.extent * sum.steps - sum.lengths.longest - 1
            totals.append(_Totals(sum, emitter, [is_long]))

        stride = min(sum.iterations_in_block for sum in sums) * op.step
        if stride == op.step:
            is_last = op.var.expr + stride - op.stop
            at_end = emitter.into(op.body)
        else:
            facts = Analysis(op).at(op).facts
            blocks = emitter.add(tirx.ForOp.get(f"{op.label}_block", (op.stop - op.start).ceildiv(stride)))
            facts = facts.with_range(blocks.var, blocks.start, blocks.stop)
            first = op.start + blocks.var.expr * stride
            is_last = first + stride - op.stop
            op.set_exprs([first, simplify(minimum(first + stride, op.stop), facts), const(op.step)])
            at_end = emitter.into(blocks.body)
            move([op], at_end)
        for total in totals:
            total.end_block(at_end, is_last)


@dataclass(frozen=True)
class BlockLongSums(FunctionPass):
    """Cuts each long float32 sum into blocks, and adds those with their rounding errors carried along.

    In order, a sum of n terms can be off by n / 4 units in the last place; in blocks, the error is that of
    one block. This regroups, so it is done only in functions with `tirx.is_scheduled`, which the default
    schedule sets. Runs after `lower-opaque-block` and before `vectorize-loop`.
    """

    name = "block-long-sums"

    def run(self, function: FuncOp) -> None:
        require_lowered(function, self.name, {stir.BlockOp: "lower-opaque-block"})
        if IS_SCHEDULED not in function.attributes:
            return
        loops = _loops_around_sums(function)
        if not loops:
            return
        analysis = Analysis(function)
        sums: dict[tirx.ForOp, list[_Sum]] = {}
        for loop in loops:
            iterations = analysis.at(loop).facts.upper_bound(loop.extent)
            sums[loop] = [sum for sum in _sums_in(loop, analysis) if sum.is_long(iterations)]
        apply_patterns(function, _Block(sums), inner_first=True)
