"""Replaces calls of Relax functions by their bodies."""

from __future__ import annotations

from dataclasses import dataclass

from xdsl.ir import SSAValue
from xdsl.pattern_rewriter import PatternRewriter

from xtir.dialects import relax
from xtir.dialects.emitter import Emitter
from xtir.dialects.relax import types
from xtir.dialects.relax.copying import flatten_dataflow, specialize
from xtir.dialects.rewriting import clone, enclosing, erase, find, replace_value, walk
from xtir.passes.graphs import GraphPass, Graphs
from xtir.passes.infrastructure import OpPattern, apply_patterns

_MOST_OPS = 20_000
"""How far a function may grow. Calls beyond that stay calls."""


@dataclass
class _Inline(OpPattern[relax.CallOp]):
    root = relax.CallOp
    leaves: dict[str, relax.FuncOp]
    room: int

    def rewrite(self, op: relax.CallOp, rewriter: PatternRewriter) -> None:
        if (callee := self.leaves.get(op.callee.data)) is None or (size := len(walk(callee))) > self.room:
            return
        if enclosing(op, relax.DataflowOp) is not None and find(callee, relax.IfOp):
            return
        binding, casts = op.bind(callee), list[relax.MatchCastOp]()
        if any(len(check.conditions) == 1 for check in binding.checks):  # only a call checks a size's sign
            return
        values: dict[SSAValue, SSAValue] = {}
        for number, (parameter, given) in enumerate(zip(callee.args, op.operands)):
            if (wanted := types.substitute(parameter.type, binding.sizes)) != given.type:
                casts.append(relax.MatchCastOp.get(given, wanted, f"argument {number} of {op.callee.data}"))
            values[parameter] = given if wanted == given.type else casts[-1].result
        if (body := specialize(list(callee.body.ops)[:-1], binding.sizes, values)) is None:
            for cast in casts:
                cast.drop_all_references()
            return
        emitter, result = Emitter.before(op), values[callee.returned]
        for new in (*casts, *body):
            emitter.add(new)
        if result.type != op.result.type:
            result = emitter.value(relax.MatchCastOp.get(result, op.result.type))
        replace_value(op.result, result)
        erase(op)
        self.room -= size


@dataclass(frozen=True)
class InlineFunctions(GraphPass):
    """Replaces each call of a Relax function by its body, so that kernels fuse across it.

    Calls of recursive functions stay, and so do those of the groups that `fuse-ops` makes.
    """

    name = "inline-functions"

    def run(self, graphs: Graphs) -> None:
        pending, leaves = {op.sym_name.data: op for op in graphs.graphs}, dict[str, relax.FuncOp]()
        callees = {
            name: {call.callee.data for call in find(op, relax.CallOp)} for name, op in pending.items()
        }
        called = set[str]().union(*callees.values())
        while ready := [name for name in pending if callees[name].isdisjoint(pending)]:
            for name in ready:
                apply_patterns(graph := pending.pop(name), _Inline(leaves, _MOST_OPS))
                if name in called and relax.PRIMITIVE not in graph.attributes:
                    flatten_dataflow(leaves.setdefault(name, clone(graph)))
        for graph in pending.values():
            apply_patterns(graph, _Inline(leaves, _MOST_OPS))
        graphs.remove_unused()
