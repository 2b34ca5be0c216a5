"""Removes the ops that only rename a value."""

from __future__ import annotations

from dataclasses import dataclass

from xdsl.ir import Operation, SSAValue
from xdsl.pattern_rewriter import PatternRewriter

from xtir.dialects import relax
from xtir.dialects.kernels.rewriting import erase, replace_value
from xtir.dialects.relax.stages import is_half
from xtir.dialects.relax.values import forwarded_field
from xtir.passes.manager.patterns import OpPattern, apply_patterns
from xtir.passes.relax.support.graphs import GraphPass, Graphs

_CONVERSIONS = ("astype", "demote", "broadcast_to")


def _source(op: Operation) -> SSAValue | None:
    """The value that `op` repeats."""
    match op:
        case relax.ItemOp():
            return forwarded_field(op)
        case relax.OperatorOp() if op.OPERATOR.is_view or op.OPERATOR.name in _CONVERSIONS:
            if op.result.type == op.operands[0].type and not op.applied().equalities:
                return op.operands[0]
        case relax.MatchCastOp() | relax.ToVDeviceOp():
            return op.source
    return None


def _may_round(op: Operation) -> bool:
    """Whether it casts a computed 16-bit float, which can have more digits than its type."""
    if not isinstance(op, relax.OperatorOp) or op.OPERATOR.name != "astype":
        return False
    maker = op.operands[0].owner
    if isinstance(maker, relax.OperatorOp):
        is_computed = maker.OPERATOR.name != "astype"
    else:
        is_computed = isinstance(maker, relax.ItemOp | relax.MatchCastOp)
    return is_computed and is_half(op.options["dtype"])


class _Forward(OpPattern[Operation]):
    root = relax.ItemOp, relax.OperatorOp, relax.MatchCastOp, relax.ToVDeviceOp

    def rewrite(self, op: Operation, rewriter: PatternRewriter) -> None:
        source = _source(op)
        if source is not None and source.type == op.results[0].type and not _may_round(op):
            replace_value(op.results[0], source)
            erase(op)


@dataclass(frozen=True)
class CanonicalizeBindings(GraphPass):
    """Forwards fields of tuples, and drops casts, reshapes and broadcasts to the type that a value has."""

    name = "canonicalize-bindings"

    def run(self, graphs: Graphs) -> None:
        for graph in graphs.graphs:
            apply_patterns(graph, _Forward())
