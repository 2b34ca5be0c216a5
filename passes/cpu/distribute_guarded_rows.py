"""Gives each guarded row of a ragged tile a loop of its own, so that no test is left inside a loop."""

from __future__ import annotations

from collections.abc import Iterable
from dataclasses import dataclass

from xdsl.dialects.func import FuncOp
from xdsl.ir import Operation, SSAValue
from xdsl.pattern_rewriter import PatternRewriter

from xtir.dialects import tirx
from xtir.dialects.index import LANE, Expr
from xtir.dialects.kernels.emitter import Emitter
from xtir.dialects.kernels.rewriting import clone, erase, free_values, is_pure, move, remove_dead_code
from xtir.passes.analysis.accesses import is_temporary
from xtir.passes.manager.base import FunctionPass
from xtir.passes.manager.patterns import OpPattern, apply_patterns

Guard = tuple[Expr, ...]
"""The conditions of an `if`; none for what always runs."""


def _guard(op: Operation) -> Guard:
    test = op.condition.owner if isinstance(op, tirx.IfOp) else None
    return tuple(test.exprs) if isinstance(test, tirx.TestOp) else ()


def _is_plain(op: Operation) -> bool:
    return not op.regions and (isinstance(op, tirx.AccessOp | tirx.PrefetchOp) or is_pure(op))


def _groups(loop: tirx.ForOp) -> dict[Guard, list[Operation]] | None:
    """The ops under each guard, if no guard changes during the loop and no value passes between them."""
    groups: dict[Guard, list[Operation]] = {}
    for op in loop.body.ops:
        guard = _guard(op)
        if isinstance(op, tirx.IfOp):
            used = [*(var.value for test in guard for var in test.vars), *free_values(*op.then_body.ops)]
            steady = [
                value
                for value in used
                if not isinstance(value.owner, Operation) or value.owner.parent is not loop.body
            ]
            varies = any(loop.var in test.vars for test in guard)
            if not guard or varies or op.results or op.else_body.first_op or len(steady) < len(used):
                return None
        own = list(op.then_body.ops) if isinstance(op, tirx.IfOp) else [op]
        if not all(map(_is_plain, own)):
            return None
        groups.setdefault(guard, []).extend(own)
    return groups


def _cells(op: tirx.AccessOp) -> set[tuple[SSAValue, int]] | None:
    """Its elements, if they are at a constant place in a flat temporary that has no alias."""
    if len(op.exprs) != 1 or not is_temporary(op.buffer):
        return None
    first = (op.exprs[0] - LANE.expr if op.lanes else op.exprs[0]).constant
    if first is None or not all(isinstance(use.operation, tirx.AccessOp) for use in op.buffer.uses):
        return None
    return {(op.buffer, first + lane) for lane in range(op.lanes or 1)}


def _are_independent(groups: Iterable[list[Operation]]) -> bool:
    accesses = [[op for op in group if isinstance(op, tirx.AccessOp)] for group in groups]
    written = {op.buffer for group in accesses for op in group if isinstance(op, tirx.StoreOp)}
    owners: dict[tuple[SSAValue, int], int] = {}
    for number, group in enumerate(accesses):
        for op in group:
            cells = _cells(op) if op.buffer in written else set()
            if cells is None or any(owners.setdefault(cell, number) != number for cell in cells):
                return False
    return True


def _keep_only(loop: tirx.ForOp, guard: Guard) -> None:
    for op in list(loop.body.ops):
        if _guard(op) == guard and isinstance(op, tirx.IfOp):
            move(list(op.then_body.ops), Emitter.before(op))
        if isinstance(op, tirx.IfOp) or (guard and not op.results):
            erase(op)
    remove_dead_code(loop)


class _Distribute(OpPattern[tirx.ForOp]):
    root = tirx.ForOp

    def rewrite(self, op: tirx.ForOp, rewriter: PatternRewriter) -> None:
        if op.kind != "serial" or not any(map(_guard, op.body.ops)):
            return
        groups = _groups(op)
        if groups is None or not _are_independent(groups.values()):
            return
        for guard in groups:
            emitter = Emitter.before(op)
            if guard:
                emitter = emitter.into(emitter.add(tirx.IfOp.get(emitter.test(guard))).then_body)
            _keep_only(emitter.add(clone(op)), guard)
        erase(op)


@dataclass(frozen=True)
class DistributeGuardedRows(FunctionPass):
    """Splits a loop whose statements stand under tests that do not change, into one loop under each test.

    It applies where the statements write only their own constant places of temporaries, as the unrolled rows
    of a product's last tile do. A product with few rows, whose number is symbolic, consists of such tiles.
    """

    name = "distribute-guarded-rows"

    def run(self, function: FuncOp) -> None:
        apply_patterns(function, _Distribute())
