"""Removes the branches that give padding the value which it would get anyway."""

from __future__ import annotations

import itertools
from collections.abc import Iterator
from dataclasses import dataclass, field
from typing import Any

import numpy as np
from xdsl.dialects import arith
from xdsl.dialects.func import FuncOp
from xdsl.ir import Operation, SSAValue
from xdsl.pattern_rewriter import PatternRewriter

from xtir.dialects import tirx
from xtir.dialects.executor.operations import compute
from xtir.dialects.index import Expr, Facts, Var
from xtir.dialects.kernels import scalar
from xtir.dialects.kernels.emitter import Emitter
from xtir.dialects.kernels.rewriting import find, instantiate, is_pure, is_statement, remove_dead_code, walk
from xtir.dialects.support import dtypes
from xtir.dialects.tirx.control import yielded
from xtir.passes.analysis.accesses import Access, Analysis, conditions_of
from xtir.passes.manager.base import FunctionPass
from xtir.passes.manager.patterns import OpPattern, apply_patterns

_MOST_CASES = 64


@dataclass
class _Known:
    """The elements that `load` reads under `conditions` equal `number`."""

    load: Access
    conditions: list[Expr]
    number: float

    def covers(self, read: Access, facts: Facts) -> bool:
        load = self.load
        body = load.analysis.function.body.block
        first, second = (body.find_ancestor_op_in_block(access.op) for access in (load, read))
        assert first is not None and second is not None
        if read.buffer is not load.buffer or load.shared_depth(read) or not first.is_before_in_block(second):
            return False
        loops = {loop.var: loop for loop in load.loops}
        at: dict[Var, Expr] = {}  # the iteration in which the assumption is about the element that is read
        for own, index in zip(load.indices, read.indices):
            if isinstance(counter := (own - own.offset).atom, Var) and counter in loops:
                at.setdefault(counter, index - own.offset)
        for counter, loop in loops.items():
            at.setdefault(counter, loop.start.substitute(at))
        needed = [*self.conditions, *(c for guard in load.context.guards for c in guard.conditions)]
        needed += [c for p in load.loops for c in (p.var.expr - p.start, p.stop - 1 - p.var.expr)]
        return (
            all(loop.step == 1 for loop in load.loops)
            and not load.loaded([*needed, *load.indices])
            and all(facts.proves_equal(a.substitute(at), b) for a, b in zip(load.indices, read.indices))
            and facts.proves_all([*(c.substitute(at) for c in needed), *read.in_bounds])
        )


def _known(value: SSAValue, conditions: list[Expr], analysis: Analysis) -> Iterator[_Known]:
    """What follows from `value` being true wherever `conditions` hold."""
    op = value.owner
    if isinstance(op, arith.AndIOp):
        for operand in op.operands:
            yield from _known(operand, conditions, analysis)
    elif isinstance(op, arith.OrIOp):
        for test, other in (op.operands[:], op.operands[::-1]):
            failed, exact = conditions_of(test, False)
            if exact:
                yield from _known(other, [*conditions, *map(analysis.at(op).resolve, failed)], analysis)
    elif isinstance(op, tirx.IfOp):  # the load is in a branch, so its context has the condition
        for region in op.regions:
            yield from _known(yielded(region.block), conditions, analysis)
    elif isinstance(op, Operation) and scalar.predicate_of(op) in ("eq", "oeq"):
        for element, other in (op.operands[:], op.operands[::-1]):
            if isinstance(load := element.owner, tirx.LoadOp) and load.parent is op.parent:
                if (number := scalar.constant_value(other)) is not None:
                    yield _Known(analysis.access(load), conditions, number)


def _assumptions(function: FuncOp, analysis: Analysis) -> Iterator[_Known]:
    """Those about elements that nothing writes afterwards."""
    for op in find(function, tirx.AssumeOp):
        outermost = function.body.block.find_ancestor_op_in_block(op)
        assert outermost is not None
        for known in _known(op.condition, [], analysis):
            load = known.load
            # The guards of the load must be those of the assumption, and of its own branches.
            assumed = analysis.at(op).guards == load.context.guards[: len(analysis.at(op).guards)]
            writes = (analysis.position[a.op] for a in analysis.accesses_to(load.buffer) if a.writes)
            exact = all(guard.exact for guard in load.context.guards)
            if assumed and exact and all(place < analysis.position[outermost] for place in writes):
                yield known


def _typed(number: float, value: SSAValue) -> Any:
    return np.array(number).astype(dtypes.of(value.type).numpy)[()]


@dataclass
class _Overcompute(OpPattern[tirx.IfOp]):
    root = tirx.IfOp
    known: list[_Known]
    analysis: Analysis
    tried: set[Operation] = field(default_factory=set)
    """An attempt that fails leaves unused ops behind, so each branch gets one."""

    def rewrite(self, op: tirx.IfOp, rewriter: PatternRewriter) -> None:
        if op in self.tried:
            return
        self.tried.add(op)
        if not op.results or dtypes.lanes(op.results[0].type) or any(map(is_statement, walk(op))):
            return
        for padding, other, holds in (
            (op.then_body, op.else_body, True),
            (op.else_body, op.then_body, False),
        ):
            number = scalar.constant_value(yielded(padding))
            conditions, exact = conditions_of(op.condition, holds)
            ops = list(other.ops)[:-1]
            if number is None or not exact or not all(is_pure(o) or isinstance(o, tirx.LoadOp) for o in ops):
                continue
            # In place of the branch, the loads have the context that they would have without it.
            copies = instantiate(ops, {}, Emitter.before(op))
            result = copies.get(yielded(other), yielded(other))
            values = self._values(result, self.analysis.at(op).guarded(conditions).facts, {})
            if values and all(value == _typed(number, result) for value in values):
                rewriter.replace(op, [], [result])
                return

    def _values(self, value: SSAValue, facts: Facts, seen: dict[SSAValue, list[Any]]) -> list[Any]:
        """All that `value` can be under `facts`; nothing if that is not known."""
        op = value.owner
        if value in seen or not isinstance(op, Operation) or dtypes.lanes(value.type):
            return seen.get(value, [])
        found: list[Any] = []
        if (number := scalar.constant_value(value)) is not None:
            found = [_typed(number, value)]
        elif isinstance(op, tirx.LoadOp):
            read = self.analysis.access(op)
            for known in self.known:
                if known.covers(read, facts):
                    found = [_typed(known.number, value)]
                    if known.number == 0 and dtypes.of(value.type).is_float:
                        found = [_typed(0.0, value), _typed(-0.0, value)]
        elif op.name in scalar.OPS:
            cases = list(itertools.product(*(self._values(operand, facts, seen) for operand in op.operands)))
            with np.errstate(all="ignore"):
                results = [
                    compute(op.name, scalar.predicate_of(op), case, dtypes.of(value.type)) for case in cases
                ]
            found = list({np.asarray(result).tobytes(): result for result in results}.values())
        if len(found) > _MOST_CASES:
            found = []
        seen[value] = found
        return found


@dataclass(frozen=True)
class UseAssumeToReduceBranches(FunctionPass):
    """Drops a `T.if_then_else` that gives padding a constant, if the other branch would compute the same.

    It relies on earlier statements of the form `T.assume(inside or A[i, j] == constant)`, for a buffer that
    is not written afterwards. A zero may change its sign.
    """

    name = "use-assume-to-reduce-branches"

    def run(self, function: FuncOp) -> None:
        analysis = Analysis(function)
        if known := list(_assumptions(function, analysis)):
            apply_patterns(function, _Overcompute(known, analysis))
            remove_dead_code(function)
