"""Removes the stores of values that do not matter."""

from __future__ import annotations

from dataclasses import dataclass

from xdsl.dialects import arith
from xdsl.dialects.func import FuncOp
from xdsl.ir import Operation, SSAValue
from xdsl.pattern_rewriter import PatternRewriter

from xtir.dialects import tirx
from xtir.dialects.core import edits
from xtir.dialects.kernels import scalar
from xtir.dialects.kernels.emitter import Emitter
from xtir.dialects.kernels.rewriting import (
    find,
    instantiate,
    is_pure,
    is_statement,
    move,
    remove_dead_code,
    walk,
)
from xtir.dialects.support import dtypes
from xtir.dialects.tirx.control import yielded
from xtir.dialects.tirx.vectors import LANEWISE
from xtir.passes.manager.base import FunctionPass
from xtir.passes.manager.patterns import OpPattern, apply_patterns

_SPREADING = ("addf", "subf", "negf", "addi", "subi", "xori")
"""One undefined operand can give these any result. That is not so for `0 * x`, or for `max(0, x)`."""


def _spreads(op: Operation) -> bool:
    opcode = scalar.opcode(op)
    if len(op.operands) == 1 and (opcode in LANEWISE or isinstance(op, tirx.BroadcastOp)):
        return True
    return opcode.removeprefix("arith.") in _SPREADING and len(set(op.operands)) == len(op.operands)


def _is_undefined(value: SSAValue) -> bool:
    pending = [value]
    seen = {value}
    while pending:
        op = pending.pop().owner
        if isinstance(op, tirx.UndefOp):
            return True
        if isinstance(op, Operation) and _spreads(op):
            pending += [operand for operand in op.operands if operand not in seen]
            seen.update(op.operands)
    return False


def _guard(store: tirx.StoreOp, condition: SSAValue, holds: bool) -> None:
    emitter = Emitter.before(store)
    if not holds:
        condition = emitter.op("arith.xori", condition, emitter.constant(1, dtypes.BOOL))
    branch = emitter.add(tirx.IfOp.get(condition))
    move([store], emitter.into(branch.then_body))


def _store_selected(store: tirx.StoreOp, select: arith.SelectOp) -> None:
    if _is_undefined(select.lhs):
        _guard(store, select.cond, False)
        edits.set_operand(store, 1, select.rhs)
    elif _is_undefined(select.rhs):
        _guard(store, select.cond, True)
        edits.set_operand(store, 1, select.lhs)


def _store_branch(store: tirx.StoreOp, branch: tirx.IfOp) -> None:
    if _is_undefined(yielded(branch.then_body)):
        kept = branch.else_body
    elif _is_undefined(yielded(branch.else_body)):
        kept = branch.then_body
    else:
        return
    _guard(store, branch.condition, kept is branch.then_body)
    if all(map(is_pure, walk(kept)[:-1])) or _is_just_before(branch, store):
        copies = instantiate(list(kept.ops)[:-1], {}, Emitter.before(store))
        edits.set_operand(store, 1, copies.get(yielded(kept), yielded(kept)))


class _RemoveStore(OpPattern[tirx.StoreOp]):
    root = tirx.StoreOp

    def rewrite(self, op: tirx.StoreOp, rewriter: PatternRewriter) -> None:
        choice = op.value.owner
        if _is_undefined(op.value):
            rewriter.erase(op)
        elif isinstance(choice, arith.SelectOp):
            _store_selected(op, choice)
        elif isinstance(choice, tirx.IfOp):
            _store_branch(op, choice)


def _is_just_before(choice: Operation, store: tirx.StoreOp) -> bool:
    """Whether a branch has no effects, and loads what it would load at the store, which is in its guard."""
    between = store.parent_op()
    while between is not None and between is not choice:
        between = between.prev_op
        if between is not None and any(map(is_statement, walk(between))):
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
