"""Recognizes stores that accumulate into an element with an associative and commutative op."""

from __future__ import annotations

from dataclasses import dataclass

from xdsl.ir import Operation

from xtir.dialects import tirx
from xtir.dialects.rewriting import find, is_statement
from xtir.dialects.tirx.values import COMBINERS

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
