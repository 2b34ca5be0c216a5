"""Removes the stores of values that do not matter."""

from __future__ import annotations

from dataclasses import dataclass

from xdsl.dialects import arith
from xdsl.dialects.func import FuncOp
from xdsl.ir import Operation, SSAValue
from xdsl.pattern_rewriter import PatternRewriter

from xtir.dialects import dtypes, edits, scalar, tirx
from xtir.dialects.emitter import Emitter
from xtir.dialects.rewriting import (
    find,
    instantiate,
    is_pure,
    is_statement,
    move,
    remove_dead_code,
    walk,
)
from xtir.dialects.tirx.control import yielded
from xtir.dialects.tirx.vectors import LANEWISE
from xtir.passes.infrastructure import FunctionPass, OpPattern, apply_patterns

_SPREADING = ("addf", "subf", "negf", "addi", "subi", "xori")
"""One undefined operand can give these any result. That is not so for `0 * x`, or for `max(0, x)`."""


def _is_undefined(value: SSAValue) -> bool:
    pending, seen = [value], {value}
    for op in (found.owner for found in pending):
        if isinstance(op, tirx.UndefOp):
            return True
        if isinstance(op, Operation):
            opcode = scalar.opcode(op)
            converts = len(op.operands) == 1 and (opcode in LANEWISE or isinstance(op, tirx.BroadcastOp))
            if converts or (
                opcode.removeprefix("arith.") in _SPREADING and len(set(op.operands)) == len(op.operands)
            ):
                pending += [operand for operand in op.operands if operand not in seen]
                seen.update(op.operands)
    return False


class _RemoveStore(OpPattern[tirx.StoreOp]):
    root = tirx.StoreOp

    def rewrite(self, op: tirx.StoreOp, rewriter: PatternRewriter) -> None:
        choice = op.value.owner
        if _is_undefined(op.value):
            rewriter.erase(op)
        elif isinstance(choice, tirx.IfOp | arith.SelectOp):
            branches = isinstance(choice, tirx.IfOp)
            arms = [yielded(region.block) for region in choice.regions] if branches else choice.operands[1:]
            if any(undefined := [_is_undefined(arm) for arm in arms]):
                emitter, condition = Emitter.before(op), choice.operands[0]
                if undefined[0]:
                    condition = emitter.op("arith.xori", condition, emitter.constant(1, dtypes.BOOL))
                move([op], emitter.into(emitter.add(tirx.IfOp.get(condition)).then_body))
                kept = int(undefined[0])
                if not branches:
                    edits.set_operand(op, 1, arms[kept])
                elif all(map(is_pure, walk(choice.regions[kept].block)[:-1])) or _is_just_before(choice, op):
                    ops = list(choice.regions[kept].block.ops)[:-1]
                    edits.set_operand(
                        op, 1, instantiate(ops, {}, Emitter.before(op)).get(arms[kept], arms[kept])
                    )


def _is_just_before(choice: Operation, store: tirx.StoreOp) -> bool:
    """Whether a branch has no effects, and loads what it would load at the store, which is in its guard."""
    between = store.parent_op()
    while between is not None and between is not choice:
        if (between := between.prev_op) is not None and any(map(is_statement, walk(between))):
            return False
    return between is choice


@dataclass(frozen=True)
class RemoveStoreUndef(FunctionPass):
    """Removes each store of `T.undef()`, or of a cast or a sum of it, so that the element keeps its value.

    A store of a choice between an undefined value and another one is put under that condition.
    """

    name = "remove-store-undef"

    def run(self, function: FuncOp) -> None:
        if find(function, tirx.UndefOp):
            apply_patterns(function, _RemoveStore())
            remove_dead_code(function)
