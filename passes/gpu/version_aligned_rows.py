"""Gives a nest over rows of symbolic length two versions: for aligned rows, and for any."""

from __future__ import annotations

import math
from dataclasses import dataclass
from typing import cast

from xdsl.dialects.func import FuncOp
from xdsl.ir import Operation
from xdsl.pattern_rewriter import PatternRewriter

from xtir.dialects import stir, tirx
from xtir.dialects.core import buffers, edits
from xtir.dialects.gpux import BLOCK_AXES, THREAD_AXES
from xtir.dialects.index import ZERO, Expr, Var
from xtir.dialects.kernels.emitter import Emitter
from xtir.dialects.kernels.rewriting import ancestors, clone, find, move
from xtir.dialects.tirx.annotations import IF_ALIGNED, VECTOR_REDUCE
from xtir.passes.analysis.accesses import Analysis
from xtir.passes.analysis.blocks import BlockFacts
from xtir.passes.analysis.threads import is_known_outside
from xtir.passes.manager.base import FunctionPass
from xtir.passes.manager.patterns import OpPattern, apply_patterns
from xtir.passes.stir.plan_and_update_buffer_allocation_location import PlanAndUpdateBufferAllocationLocation


def _own_nest(lanes: tirx.ForOp) -> list[tirx.ForOp]:
    """`lanes` and the loops inside a thread block that hold nothing else, innermost first."""
    nest = [lanes]
    for op in ancestors(lanes):
        if not isinstance(op, tirx.ForOp) or len(op.body.ops) > 1 or op.axis in BLOCK_AXES:
            break
        nest.append(op)
    return nest


def _alignment_conditions(lanes: tirx.ForOp, top: tirx.ForOp) -> list[Expr]:
    """Conditions on sizes under which the rows that `lanes` runs along are whole vectors."""
    count = lanes.stop.offset
    factors: dict[Var, int] = {}
    for access in Analysis(lanes).accesses(lanes):
        if not access.indices or lanes.var not in access.indices[-1].vars:
            continue
        _, rest = buffers.shape_of(access.buffer)[-1].split_multiple(count)
        if rest.offset or not is_known_outside(rest, top):
            continue
        for size in sorted(rest.vars, key=lambda size: size.key):
            factor = count // math.gcd(count, rest.stride(size) or 1)
            factors[size] = max(factor, factors.get(size, 1))
    return [-(size.expr % factor) for size, factor in factors.items()]


def _interleave(lanes: tirx.ForOp, nest: list[tirx.ForOp]) -> None:
    """Let neighbouring threads take neighbouring elements, if the block's instances may run in any order."""
    threads = next((loop for loop in nest if loop.axis in THREAD_AXES), None)
    block = lanes.body.first_op
    if threads is None or not threads.is_canonical or threads.stop.terms:
        return
    if not isinstance(block, stir.BlockOp) or block is not lanes.body.last_op:
        return
    counters = {threads.value, lanes.value}
    if any(use.operation is not block for counter in counters for use in counter.uses):
        return
    facts = BlockFacts(block)
    if facts.carrying and (facts.updates is None or VECTOR_REDUCE not in lanes.attributes):
        return
    position = {threads.var: ZERO, lanes.var: threads.var.expr * lanes.stop + lanes.var.expr}
    if any(expr.substitute(position) != expr for expr in block.exprs):
        return
    position[lanes.var] = lanes.var.expr * threads.stop + threads.var.expr
    block.set_exprs([expr.substitute(position) for expr in block.exprs])
    edits.pop_attribute(lanes, VECTOR_REDUCE)
    lanes.set_kind("unrolled")


class _Version(OpPattern[tirx.ForOp]):
    root = tirx.ForOp

    def rewrite(self, op: tirx.ForOp, rewriter: PatternRewriter) -> None:
        if edits.pop_attribute(op, IF_ALIGNED) is None or not op.is_canonical or op.stop.terms:
            return
        nest = _own_nest(op)
        top = nest[-1]
        conditions = _alignment_conditions(op, top)
        if not conditions:
            return
        emitter = Emitter.before(top)
        branch = emitter.add(tirx.IfOp.get(emitter.test(conditions)))
        copies: dict[Operation, Operation] = {}
        emitter.into(branch.else_body).add(clone(top, {}, copies))
        move([top], emitter.into(branch.then_body))
        copied = [cast(tirx.ForOp, copies[loop]) for loop in nest]
        _interleave(copied[0], copied)


@dataclass(frozen=True)
class VersionAlignedRows(FunctionPass):
    """Puts the nest of each loop with the annotation `vector_if_aligned` under a test such as `n % 4 == 0`.

    The test is that the rows along which the loop runs are whole vectors; `align-vector-guards` makes use of
    it. For other sizes, a copy of the nest goes element by element, with neighbours in neighbouring threads.
    Allocations are placed first, while one nest is seen to write them.
    Runs before `lower-cross-thread-reduction`.
    """

    name = "version-aligned-rows"

    def run(self, function: FuncOp) -> None:
        if any(IF_ALIGNED in loop.attributes for loop in find(function, tirx.ForOp)):
            PlanAndUpdateBufferAllocationLocation().run(function)
            apply_patterns(function, _Version())
