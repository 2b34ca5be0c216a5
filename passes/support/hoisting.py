"""Moves what does not change in a loop out of it: values, and branches on them."""

from __future__ import annotations

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from enum import IntFlag

from xdsl.dialects import arith
from xdsl.ir import Operation, SSAValue
from xdsl.pattern_rewriter import PatternRewriter

from xtir.dialects import tirx
from xtir.dialects.index.expr import variables
from xtir.dialects.kernels import scalar
from xtir.dialects.kernels.emitter import Emitter
from xtir.dialects.kernels.rewriting import clone, enclosing, erase, find, is_pure, move, replace_value, walk
from xtir.dialects.support import dtypes
from xtir.passes.analysis.threads import touches_lockstep
from xtir.passes.manager.patterns import OpPattern
from xtir.passes.tirx.stmt_simplify import fold_conditions

_MOST_ADDED_OPS = 2000
"""For each outermost loop, as a branch that moves out may double the loops that it passes."""


class HoistedConditionals(IntFlag):
    """The conditions that move out of loops."""

    Never = 0
    IfElseStmt = 1
    """Those of `if` statements."""
    IfElseExpr = 2
    """Those of `T.if_then_else`."""
    BooleanExpression = 4
    """The parts of an `and` or an `or`, where the whole cannot move."""
    UsingBlockVar = 8
    """Also those that depend on a GPU thread's index."""
    All = 15


class HoistedLetBindings(IntFlag):
    """The values that move out of loops."""

    Never = 0
    RequiredByConditional = 1
    """Those that a moving condition needs."""
    Bind = 2
    """Those that have a name."""
    LetExpr = 4
    """The parts of expressions."""
    All = 7


def _invariants(loop: tirx.ForOp) -> dict[Operation, None]:
    """The ops in `loop` that compute one value throughout, in order."""
    inside = walk(loop.body)
    varying: set[SSAValue] = {loop.value}
    for op in inside:
        for region in op.regions:
            varying.update(region.block.args)
    found: dict[Operation, None] = {}
    for op in inside:
        if is_pure(op) and varying.isdisjoint(op.operands):
            found[op] = None
        else:
            varying.update(op.results)
    return found


def _needed_by(values: Iterable[SSAValue], among: dict[Operation, None]) -> list[Operation]:
    needed = {value.owner for value in values}
    for op in reversed(among):
        if op in needed:
            needed.update(operand.owner for operand in op.operands)
    return [op for op in among if op in needed]


def _parts(value: SSAValue) -> Iterator[SSAValue]:
    yield value
    if isinstance(value.owner, arith.AndIOp | arith.OrIOp):
        for operand in value.owner.operands:
            yield from _parts(operand)


@dataclass
class HoistBranches(OpPattern[tirx.ForOp]):
    """Puts a loop under a branch on a condition from inside it, with a version for each outcome."""

    root = tirx.ForOp
    conditionals: HoistedConditionals
    bindings: HoistedLetBindings
    budget: int = 0

    def rewrite(self, op: tirx.ForOp, rewriter: PatternRewriter) -> None:
        if enclosing(op, tirx.ForOp) is None:
            self.budget = _MOST_ADDED_OPS
            self._hoist(op)

    def _hoist(self, loop: tirx.ForOp) -> None:
        if touches_lockstep(loop):  # threads that took different versions would no longer meet
            return
        size = len(walk(loop))
        condition = None
        if size <= self.budget:
            condition = self._condition(loop)
        if condition is None:
            for inner in [op for op in find(loop.body, tirx.ForOp) if enclosing(op, tirx.ForOp) is loop]:
                self._hoist(inner)
            return
        self.budget -= size
        emitter = Emitter.before(loop)
        branch = emitter.add(tirx.IfOp.get(condition))
        for block, holds in ((branch.then_body, True), (branch.else_body, False)):
            inner = emitter.into(block)
            inner.add(clone(loop, {condition: inner.constant(holds, dtypes.BOOL)}))
        erase(loop)
        fold_conditions(branch)
        for version in [op for region in branch.regions for op in region.ops if isinstance(op, tirx.ForOp)]:
            self._hoist(version)

    def _condition(self, loop: tirx.ForOp) -> SSAValue | None:
        """A condition that steers a branch in `loop`, computed in front of it."""
        invariants = _invariants(loop)
        in_parts = HoistedConditionals.BooleanExpression in self.conditionals
        for branch in find(loop, tirx.IfOp):
            kind = HoistedConditionals.IfElseExpr if branch.results else HoistedConditionals.IfElseStmt
            if kind not in self.conditionals:
                continue
            candidates = [branch.condition]
            if in_parts:
                candidates = list(_parts(branch.condition))
            for value in candidates:
                if scalar.constant_value(value) is not None:
                    continue
                if value.owner in invariants or not loop.is_ancestor(value.owner):
                    needed = _needed_by([value], invariants)
                    if self._may_move(needed[:-1], [value]):
                        move(needed, Emitter.before(loop))
                        return value
                elif in_parts and isinstance(test := value.owner, tirx.TestOp):
                    if (part := self._invariant_part(test, loop, invariants)) is not None:
                        return part
        return None

    def _invariant_part(
        self, test: tirx.TestOp, loop: tirx.ForOp, invariants: dict[Operation, None]
    ) -> SSAValue | None:
        fixed = [
            condition
            for condition in test.exprs
            if all(v.value.owner in invariants or not loop.is_ancestor(v.value.owner) for v in condition.vars)
        ]
        used = [variable.value for variable in variables(fixed)]
        needed = _needed_by(used, invariants)
        if not fixed or not self._may_move(needed, used):
            return None
        move(needed, Emitter.before(loop))
        part = Emitter.before(loop).test(fixed)
        emitter = Emitter.before(test)
        rest = emitter.test([condition for condition in test.exprs if condition not in fixed])
        replace_value(test.result, emitter.op("arith.andi", part, rest))
        erase(test)
        return part

    def _may_move(self, needed: Sequence[Operation], values: Sequence[SSAValue]) -> bool:
        named = any(op.results[0].name_hint is not None for op in needed)
        if named and not self.bindings & HoistedLetBindings.RequiredByConditional:
            return False
        return bool(self.conditionals & HoistedConditionals.UsingBlockVar) or not _uses_threads(values)


def _uses_threads(values: Sequence[SSAValue]) -> bool:
    pending = list(values)
    seen = set(values)
    while pending:
        owner = pending.pop().owner
        if isinstance(owner, Operation):
            pending += [operand for operand in owner.operands if operand not in seen]
            seen.update(owner.operands)
        elif isinstance(loop := owner.parent_op(), tirx.ForOp) and loop.thread is not None:
            return True
    return False


@dataclass
class HoistValues(OpPattern[tirx.ForOp]):
    root = tirx.ForOp
    bindings: HoistedLetBindings

    def rewrite(self, op: tirx.ForOp, rewriter: PatternRewriter) -> None:
        def is_wanted(inner: Operation) -> bool:
            if isinstance(inner, arith.ConstantOp | tirx.TestOp):
                return False  # a condition on indices tells the prover most where it stands
            if inner.results[0].name_hint is None:
                return HoistedLetBindings.LetExpr in self.bindings
            return HoistedLetBindings.Bind in self.bindings

        invariants = _invariants(op)
        wanted = [inner.results[0] for inner in invariants if is_wanted(inner)]
        move(_needed_by(wanted, invariants), Emitter.before(op))
