"""Recognizes stores that accumulate into an element with an associative and commutative op."""

from __future__ import annotations

import itertools
import operator
from collections.abc import Sequence
from dataclasses import dataclass

from xdsl.dialects import arith
from xdsl.ir import Operation, SSAValue

from xtir.dialects import scalar, stir, tirx
from xtir.dialects.combiners import COMBINERS
from xtir.dialects.rewriting import find, is_statement, walk
from xtir.dialects.tirx.control import yielded

_RELATIONS = ("lt", "le", "gt", "ge", "eq", "ne")
_SUBTRACTIONS = {"arith.subf": "arith.addf", "arith.subi": "arith.addi"}


@dataclass
class Update:
    """`X[i] = X[i] op a op b ...`, where nothing else uses the old value or the partial results."""

    load: tirx.LoadOp
    store: tirx.StoreOp
    chain: list[Operation]
    combiner: str


def update_of(store: tirx.StoreOp) -> Update | None:
    assert store.parent is not None
    for load in find(store.parent, tirx.LoadOp):
        if load.parent is store.parent and load.buffer is store.buffer and load.exprs == store.exprs:
            if (update := _chain(load, store)) is not None:
                return update
    return None


def _chain(load: tirx.LoadOp, store: tirx.StoreOp) -> Update | None:
    value, chain, combiners = load.value, [], set()
    while (use := value.get_unique_use()) is not None and use.operation is not store:
        op = use.operation
        combiners.add(_SUBTRACTIONS.get(op.name, op.name) if use.index == 0 else op.name)
        if not combiners <= set(COMBINERS):
            return None
        chain.append(op)
        value = op.results[0]
    if use is None or value is not store.value or len(combiners) != 1 or load.lanes:
        return None
    between = load.next_op
    while between is not store:
        assert between is not None
        if is_statement(between) and not isinstance(between, tirx.CheckIndexOp):
            return None
        between = between.next_op
    return Update(load, store, chain, combiners.pop())


@dataclass
class Selection:
    """A block that keeps, in all its outputs, the element with the greatest or the least key: an argmax."""

    stores: list[tirx.StoreOp]
    key: tirx.StoreOp
    old: SSAValue
    term: SSAValue
    """The key so far, and that of this element."""
    greatest: bool
    sign: str
    """Of an integer comparison: "s" or "u"."""

    @staticmethod
    def of(block: stir.BlockOp) -> Selection | None:
        statements = [op for op in block.body.ops if is_statement(op) and op is not block.init]
        stores = [op for op in statements if isinstance(op, tirx.StoreOp) and not op.lanes]
        places = {store.buffer: store.exprs for store in stores}
        olds = [load for load in find(block, tirx.LoadOp) if load.buffer in places]
        if block.init is None or not 0 < len(places) == len(stores) == len(statements):
            return None
        before = itertools.takewhile(lambda op: op is not stores[0], block.body.ops)
        early = {inner for op in before if op is not block.init for inner in walk(op)}
        if not all(p in early and p.exprs == places[p.buffer] for p in olds):
            return None
        choices = [_choice(store, olds) for store in stores]
        for key, choice in zip(stores, choices) if None not in choices else ():
            assert choice is not None
            for greatest, sign in itertools.product((True, False), "su"):
                outcomes = [
                    (_outcome(c[0], key, choice[3], larger, sign), c[1] == (larger == greatest))
                    for c in choices
                    if c is not None
                    for larger in (True, False)
                ]
                if all(found == wanted for found, wanted in outcomes):
                    return Selection(stores, key, choice[2], choice[3], greatest, sign)
        return None


def _depends_on(value: SSAValue, loads: Sequence[tirx.LoadOp]) -> bool:
    op = value.owner
    inside = walk(op) if isinstance(op, Operation) else []
    outer = [v for inner in inside for v in inner.operands if v.owner not in inside]
    return any(inner in loads for inner in inside) or any(_depends_on(v, loads) for v in outer)


def _choice(
    store: tirx.StoreOp, olds: Sequence[tirx.LoadOp]
) -> tuple[SSAValue, bool, SSAValue, SSAValue] | None:
    """The condition, its value when the new element is taken, the old value and the new."""
    op = store.value.owner
    if isinstance(op, arith.SelectOp):
        for taken, old, new in ((True, op.rhs, op.lhs), (False, op.lhs, op.rhs)):
            if old.owner in olds and old.owner.operands[0] is store.buffer and not _depends_on(new, olds):  # pyright: ignore
                return op.cond, taken, old, new
    return None


def _same_value(a: SSAValue, b: SSAValue) -> bool:
    x, y = a.owner, b.owner
    if a is b or not isinstance(x, Operation) or not isinstance(y, Operation) or x.regions:
        return a is b
    alike = (x.name, x.properties, a.type, len(x.operands)) == (y.name, y.properties, b.type, len(y.operands))
    return alike and not isinstance(x, tirx.AllocOp) and all(map(_same_value, x.operands, y.operands))


def _outcome(condition: SSAValue, key: tirx.StoreOp, term: SSAValue, larger: bool, sign: str) -> bool | None:
    """What a condition is when `term` is strictly larger or smaller than the key so far; None if unknown."""
    op = condition.owner
    if isinstance(op, arith.AndIOp | arith.OrIOp | tirx.IfOp):
        arms = list(op.operands) + [yielded(region.block) for region in op.regions]
        parts = [_outcome(arm, key, term, larger, sign) for arm in arms]
        if isinstance(op, tirx.IfOp):
            return None if parts[0] is None else parts[1 if parts[0] else 2]
        decisive = isinstance(op, arith.OrIOp)
        return decisive if decisive in parts else None if None in parts else not decisive
    if (constant := scalar.constant_value(condition)) is not None:
        return bool(constant)
    if isinstance(op, arith.CmpfOp | arith.CmpiOp) and (predicate := scalar.predicate_of(op)):
        known = predicate[-2:] in ("eq", "ne") or isinstance(op, arith.CmpfOp) or predicate[0] == sign
        for old, new, order in ((op.lhs, op.rhs, (0, larger * 2 - 1)), (op.rhs, op.lhs, (larger * 2 - 1, 0))):
            is_old = isinstance(old.owner, tirx.LoadOp) and old.owner.buffer is key.buffer
            if known and is_old and _same_value(new, term) and predicate[-2:] in _RELATIONS:
                return getattr(operator, predicate[-2:])(*order)
    return None
