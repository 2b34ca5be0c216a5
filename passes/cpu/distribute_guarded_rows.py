"""Gives the guarded rows of a ragged tile loops of their own, so that no test is left inside a loop."""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from dataclasses import dataclass

from xdsl.dialects.func import FuncOp
from xdsl.ir import Operation, SSAValue
from xdsl.pattern_rewriter import PatternRewriter

from xtir.dialects import tirx
from xtir.dialects.index import LANE, Expr, Facts
from xtir.dialects.kernels.emitter import Emitter
from xtir.dialects.kernels.rewriting import clone, erase, free_values, is_pure, move, remove_dead_code
from xtir.passes.analysis.accesses import Analysis, is_temporary
from xtir.passes.manager.base import FunctionPass
from xtir.passes.manager.patterns import OpPattern, apply_patterns

Guard = tuple[Expr, ...]
"""The conditions of an `if`; none for what always runs."""
_ROWS_TOGETHER = 3
"""Fewer would wait for their own sums, and more would need many copies of the loop."""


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


def _keep_only(loop: tirx.ForOp, guards: Sequence[Guard]) -> None:
    for op in list(loop.body.ops):
        if _guard(op) in guards and isinstance(op, tirx.IfOp):
            move(list(op.then_body.ops), Emitter.before(op))
        if isinstance(op, tirx.IfOp) or (() not in guards and not op.results):
            erase(op)
    remove_dead_code(loop)


def _chains(guards: Iterable[Guard], facts: Facts) -> list[list[Guard]]:
    """In each, a guard passes only if the one before it does."""
    chains: list[list[Guard]] = []
    for guard in guards:
        if chains and len(chains[-1]) < _ROWS_TOGETHER and facts.assume(guard).proves_all(chains[-1][-1]):
            chains[-1].append(guard)
        else:
            chains.append([guard])
    return chains


def _emit_chain(loop: tirx.ForOp, chain: Sequence[Guard], emitter: Emitter) -> None:
    """One loop for each number of guards that may pass."""
    for count in range(len(chain), 0, -1):
        inner = emitter
        if chain[count - 1]:
            branch = emitter.add(tirx.IfOp.get(emitter.test(chain[count - 1])))
            inner = emitter.into(branch.then_body)
            emitter = emitter.into(branch.else_body)
        _keep_only(inner.add(clone(loop)), chain[:count])
        if not chain[count - 1]:
            return


class _Distribute(OpPattern[tirx.ForOp]):
    root = tirx.ForOp

    def rewrite(self, op: tirx.ForOp, rewriter: PatternRewriter) -> None:
        if op.kind != "serial" or not any(map(_guard, op.body.ops)):
            return
        groups = _groups(op)
        if groups is None or not _are_independent(groups.values()):
            return
        for chain in _chains(groups, Analysis(op).at(op).facts):
            _emit_chain(op, chain, Emitter.before(op))
        erase(op)


@dataclass(frozen=True)
class DistributeGuardedRows(FunctionPass):
    """Splits a loop whose statements stand under tests that do not change, into loops under those tests.

    It applies where the statements write only their own constant places of temporaries, as the unrolled rows
    of a product's last tile do. A product with few rows, whose number is symbolic, consists of such tiles.
    A few rows share a loop if the test of the last implies the others.
    """

    name = "distribute-guarded-rows"

    def run(self, function: FuncOp) -> None:
        apply_patterns(function, _Distribute())
