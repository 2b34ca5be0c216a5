"""Turns a select into a branch where a choice loads from memory."""

from __future__ import annotations

from dataclasses import dataclass

from xdsl.dialects import arith
from xdsl.dialects.func import FuncOp
from xdsl.ir import Operation, Use
from xdsl.pattern_rewriter import PatternRewriter

from xtir.dialects import tirx
from xtir.dialects.kernels.emitter import Emitter
from xtir.dialects.kernels.rewriting import find, is_statement, move, walk
from xtir.dialects.support import dtypes
from xtir.passes.manager.base import FunctionPass
from xtir.passes.manager.patterns import OpPattern, apply_patterns


def _computed_for(select: arith.SelectOp, number: int) -> list[Operation]:
    """The ops since the last statement whose results serve nothing but one operand of `select`."""
    block = select.parent
    assert block is not None
    own: dict[Operation, None] = {}

    def serves_operand(use: Use) -> bool:
        if use.operation is select:
            return use.index == number
        return block.find_ancestor_op_in_block(use.operation) in own

    op = select.prev_op
    while op is not None and not any(map(is_statement, walk(op))):
        uses = [use for result in op.results for use in result.uses]
        if uses and not isinstance(op, tirx.OpaqueOp) and all(map(serves_operand, uses)):
            own[op] = None
        op = op.prev_op
    return list(reversed(own))


class _SelectToBranch(OpPattern[arith.SelectOp]):
    root = arith.SelectOp

    def rewrite(self, op: arith.SelectOp, rewriter: PatternRewriter) -> None:
        arms = {number: _computed_for(op, number) for number in (1, 2)}
        loads = any(find(own, tirx.LoadOp) for ops in arms.values() for own in ops)
        if dtypes.lanes(op.cond.type) or not loads:
            return
        emitter = Emitter.before(op)
        branch = emitter.add(tirx.IfOp.get(op.cond, op.result_types))
        for region, (number, ops) in zip(branch.regions, arms.items()):
            inner = emitter.into(region.block)
            move(ops, inner)
            inner.add(tirx.YieldOp.get(op.operands[number]))
        rewriter.replace(op, [], branch.results)


@dataclass(frozen=True)
class RewriteUnsafeSelect(FunctionPass):
    """Turns `T.Select` into `T.if_then_else` where a choice loads from memory, so that only one is loaded.

    An index that is out of bounds in the other choice is then no error. A load that has another use stays.
    """

    name = "rewrite-unsafe-select"

    def run(self, function: FuncOp) -> None:
        apply_patterns(function, _SelectToBranch())
