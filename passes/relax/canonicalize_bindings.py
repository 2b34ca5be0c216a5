"""Removes the ops that only rename a value."""

from __future__ import annotations

from dataclasses import dataclass

from xdsl.ir import Operation, SSAValue
from xdsl.pattern_rewriter import PatternRewriter

from xtir.dialects import relax
from xtir.dialects.rewriting import erase, replace_value
from xtir.passes.graphs import GraphPass, Graphs
from xtir.passes.infrastructure import OpPattern, apply_patterns


def _source(op: Operation) -> SSAValue | None:
    """The value that `op` repeats."""
    match op:
        case relax.ItemOp() if isinstance(made := op.source.owner, relax.TupleOp):
            return made.operands[op.index.data]
        case relax.OperatorOp() if op.OPERATOR.is_view or op.OPERATOR.name in ("astype", "broadcast_to"):
            return (
                None if op.result.type != op.operands[0].type or op.applied().equalities else op.operands[0]
            )
        case relax.MatchCastOp() | relax.ToVDeviceOp():
            return op.source
    return None


class _Forward(OpPattern[Operation]):
    root = Operation

    def rewrite(self, op: Operation, rewriter: PatternRewriter) -> None:
        if (source := _source(op)) is not None and source.type == op.results[0].type:
            replace_value(op.results[0], source)
            erase(op)


@dataclass(frozen=True)
class CanonicalizeBindings(GraphPass):
    """Forwards fields of tuples, and drops casts, reshapes and broadcasts to the type that a value has."""

    name = "canonicalize-bindings"

    def run(self, graphs: Graphs) -> None:
        for graph in graphs.graphs:
            apply_patterns(graph, _Forward())
