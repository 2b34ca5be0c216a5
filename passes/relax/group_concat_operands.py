"""Joins very many tensors in groups."""

from __future__ import annotations

from dataclasses import dataclass

from xdsl.ir import SSAValue
from xdsl.pattern_rewriter import PatternRewriter

from xtir.dialects import relax
from xtir.dialects.kernels.emitter import Emitter
from xtir.passes.manager.patterns import OpPattern, apply_patterns
from xtir.passes.relax.support.graphs import GraphPass, Graphs, replace

_MOST_OPERANDS = 64
"""Up to this many, one more copy of the data costs more than it saves."""
_GROUP = 32


def _joined_in_groups(emitter: Emitter, name: str, parts: list[SSAValue], axis: object) -> list[SSAValue]:
    groups = [parts[start : start + _GROUP] for start in range(0, len(parts), _GROUP)]
    return [relax.emit_operator(emitter, name, *group, axis=axis) for group in groups]


class _Group(OpPattern[relax.OperatorOp]):
    root = relax.OPERATORS["concat"].op, relax.OPERATORS["stack"].op

    def rewrite(self, op: relax.OperatorOp, rewriter: PatternRewriter) -> None:
        if len(op.operands) <= _MOST_OPERANDS:
            return
        emitter = Emitter.before(op)
        axis = op.options["axis"]
        parts = _joined_in_groups(emitter, op.OPERATOR.name, list(op.operands), axis)
        while len(parts) > _MOST_OPERANDS:
            parts = _joined_in_groups(emitter, "concat", parts, axis)
        whole = relax.emit_operator(emitter, "concat", *parts, axis=axis)
        if whole.type == op.result.type:
            rewriter.replace(op, [], [whole])
        else:
            replace(op, relax.MatchCastOp.get(whole, op.result.type, op.name))


@dataclass(frozen=True)
class GroupConcatOperands(GraphPass):
    """Turns a `concat` or a `stack` of more than 64 tensors into a `concat` of groups of 32.

    A kernel looks at each of its operands for each vector that it writes, and LLVM takes quadratic time over
    it. Groups of equal shapes also share one kernel.
    """

    name = "group-concat-operands"

    def run(self, graphs: Graphs) -> None:
        for graph in graphs.graphs:
            apply_patterns(graph, _Group())
