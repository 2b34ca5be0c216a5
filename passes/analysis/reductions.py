"""Recognizes stores that accumulate into an element with an associative and commutative op."""

from __future__ import annotations

import itertools
import operator
from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple

from xdsl.dialects import arith
from xdsl.ir import Operation, SSAValue

from xtir.dialects import stir, tirx
from xtir.dialects.core.combiners import COMBINERS
from xtir.dialects.kernels import scalar
from xtir.dialects.kernels.rewriting import find, free_values, is_statement, walk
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
    for load in store.parent.ops:
        if isinstance(load, tirx.LoadOp) and load.buffer is store.buffer and load.exprs == store.exprs:
            update = _chain(load, store)
            if update is not None:
                return update
    return None


def _has_effect_between(load: Operation, store: Operation) -> bool:
    between = load.next_op
    while between is not store:
        assert between is not None
        if is_statement(between) and not isinstance(between, tirx.CheckIndexOp):
            return True
        between = between.next_op
    return False


def _chain(load: tirx.LoadOp, store: tirx.StoreOp) -> Update | None:
    value = load.value
    chain: list[Operation] = []
    combiners: set[str] = set()
    while (use := value.get_unique_use()) is not None and use.operation is not store:
        op = use.operation
        combiner = op.name
        if use.index == 0:
            combiner = _SUBTRACTIONS.get(combiner, combiner)
        if combiner not in COMBINERS:
            return None
        combiners.add(combiner)
        chain.append(op)
        value = op.results[0]
    if use is None or value is not store.value or len(combiners) != 1 or load.lanes:
        return None
    if _has_effect_between(load, store):
        return None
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
        init = block.init
        statements = [op for op in block.body.ops if is_statement(op) and op is not init]
        stores = [op for op in statements if isinstance(op, tirx.StoreOp) and not op.lanes]
        places = {store.buffer: store.exprs for store in stores}
        if init is None or not 0 < len(places) == len(stores) == len(statements):
            return None
        olds = [load for load in find(block, tirx.LoadOp) if load.buffer in places]
        before = itertools.takewhile(lambda op: op is not stores[0], block.body.ops)
        early = {inner for op in before if op is not init for inner in walk(op)}
        if not all(load in early and load.exprs == places[load.buffer] for load in olds):
            return None
        choices: list[_Choice] = []
        for store in stores:
            choice = _choice(store, olds)
            if choice is None:
                return None
            choices.append(choice)
        for (key, choice), greatest, sign in itertools.product(zip(stores, choices), (True, False), "su"):
            if all(other.takes_the_best(key, choice.new, greatest, sign) for other in choices):
                return Selection(stores, key, choice.old, choice.new, greatest, sign)
        return None


class _Choice(NamedTuple):
    """What a store of a selection writes: `new` where `condition` is `taken_if`, and `old` elsewhere."""

    condition: SSAValue
    taken_if: bool
    old: SSAValue
    new: SSAValue

    def takes_the_best(self, key: tirx.StoreOp, term: SSAValue, greatest: bool, sign: str) -> bool:
        for larger in (True, False):
            is_better = larger == greatest
            if _outcome(self.condition, key, term, larger, sign) != (self.taken_if == is_better):
                return False
        return True


def _depends_on(value: SSAValue, loads: Sequence[tirx.LoadOp]) -> bool:
    if not isinstance(value.owner, Operation):
        return False
    if any(inner in loads for inner in walk(value.owner)):
        return True
    return any(_depends_on(outer, loads) for outer in free_values(value.owner))


def _choice(store: tirx.StoreOp, olds: Sequence[tirx.LoadOp]) -> _Choice | None:
    op = store.value.owner
    if not isinstance(op, arith.SelectOp):
        return None
    own = [load.value for load in olds if load.buffer is store.buffer]
    for choice in (_Choice(op.cond, True, op.rhs, op.lhs), _Choice(op.cond, False, op.lhs, op.rhs)):
        if choice.old in own and not _depends_on(choice.new, olds):
            return choice
    return None


def _same_value(a: SSAValue, b: SSAValue) -> bool:
    if a is b:
        return True
    x = a.owner
    y = b.owner
    if (
        not isinstance(x, Operation)
        or not isinstance(y, Operation)
        or x.regions
        or isinstance(x, tirx.AllocOp)
    ):
        return False
    alike = (x.name, x.properties, a.type, len(x.operands)) == (y.name, y.properties, b.type, len(y.operands))
    return alike and all(map(_same_value, x.operands, y.operands))


def _comparison(
    op: arith.CmpfOp | arith.CmpiOp, key: tirx.StoreOp, term: SSAValue, larger: bool, sign: str
) -> bool | None:
    predicate = scalar.predicate_of(op) or ""
    relation = predicate[-2:]
    if relation not in _RELATIONS:
        return None
    if isinstance(op, arith.CmpiOp) and relation not in ("eq", "ne") and predicate[0] != sign:
        return None
    difference = 1 if larger else -1
    for old, new, lhs, rhs in ((op.lhs, op.rhs, 0, difference), (op.rhs, op.lhs, difference, 0)):
        if isinstance(old.owner, tirx.LoadOp) and old.owner.buffer is key.buffer and _same_value(new, term):
            return getattr(operator, relation)(lhs, rhs)
    return None


def _outcome(condition: SSAValue, key: tirx.StoreOp, term: SSAValue, larger: bool, sign: str) -> bool | None:
    """What a condition is when `term` is strictly larger or smaller than the key so far; None if unknown."""
    op = condition.owner
    if isinstance(op, tirx.IfOp):
        taken = _outcome(op.condition, key, term, larger, sign)
        if taken is None:
            return None
        return _outcome(yielded(op.then_body if taken else op.else_body), key, term, larger, sign)
    if isinstance(op, arith.AndIOp | arith.OrIOp):
        parts = [_outcome(operand, key, term, larger, sign) for operand in op.operands]
        decisive = isinstance(op, arith.OrIOp)
        if decisive in parts:
            return decisive
        if None in parts:
            return None
        return not decisive
    if isinstance(op, arith.CmpfOp | arith.CmpiOp):
        return _comparison(op, key, term, larger, sign)
    constant = scalar.constant_value(condition)
    if constant is None:
        return None
    return bool(constant)
