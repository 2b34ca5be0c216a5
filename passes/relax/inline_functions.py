"""Replaces calls of Relax functions by their bodies."""

from __future__ import annotations

from dataclasses import dataclass

from xdsl.ir import SSAValue
from xdsl.pattern_rewriter import PatternRewriter

from xtir.dialects import relax
from xtir.dialects.index import Var
from xtir.dialects.kernels.emitter import Emitter
from xtir.dialects.kernels.rewriting import clone, enclosing, erase, find, replace_value, walk
from xtir.dialects.relax import sizes, types
from xtir.dialects.relax.calls import open_sizes
from xtir.dialects.relax.copying import flatten_dataflow, specialize
from xtir.passes.manager.patterns import OpPattern, apply_patterns
from xtir.passes.relax.support.graphs import GraphPass, Graphs

_MOST_OPS = 20_000
"""How far a function may grow. Calls beyond that stay calls."""


@dataclass
class _Inline(OpPattern[relax.CallOp]):
    root = relax.CallOp
    leaves: dict[str, relax.FuncOp]
    room: int
    taken: set[Var]
    """The sizes of the caller."""

    def rewrite(self, op: relax.CallOp, rewriter: PatternRewriter) -> None:
        callee = self.leaves.get(op.callee.data)
        if callee is None:
            return
        size = len(walk(callee))
        is_straight = not any(inner.regions for inner in callee.body.ops)
        if size > self.room or (enclosing(op, relax.DataflowOp) is not None and not is_straight):
            return
        binding = op.bind(callee)
        if any(len(check.conditions) == 1 for check in binding.checks):  # only a call checks a size's sign
            return
        casts: list[relax.MatchCastOp] = []
        values: dict[SSAValue, SSAValue] = {}
        for number, (parameter, given) in enumerate(zip(callee.args, op.operands)):
            wanted = types.substitute(parameter.type, binding.sizes)
            if wanted != given.type:
                casts.append(relax.MatchCastOp.get(given, wanted, f"argument {number} of {op.callee.data}"))
                given = casts[-1].result
            values[parameter] = given
        mapping = dict(binding.sizes)
        for own in sorted(callee.all_sizes - mapping.keys(), key=lambda size: size.value):
            new = sizes.fresh(own.value, self.taken)
            self.taken.add(new)
            mapping[own] = new.expr
        body = specialize(list(callee.body.ops)[:-1], mapping, values)
        if body is None:
            for cast in casts:
                cast.drop_all_references()
            return
        emitter = Emitter.before(op)
        result = values[callee.returned]
        for new in (*casts, *body):
            emitter.add(new)
        if defined := op.defined_sizes():
            found = emitter.value(
                relax.SizesOp.get([size.substitute(mapping) for size in open_sizes(callee)])
            )
            emitter.add(relax.BindSizesOp.get(found, [size.expr for size in defined]))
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
        pending = {op.sym_name.data: op for op in graphs.graphs}
        leaves: dict[str, relax.FuncOp] = {}
        callees: dict[str, set[str]] = {}
        for name, graph in pending.items():
            callees[name] = {call.callee.data for call in find(graph, relax.CallOp)}
        called = set[str]().union(*callees.values())
        while ready := [name for name in pending if callees[name].isdisjoint(pending)]:
            for name in ready:
                graph = pending.pop(name)
                apply_patterns(graph, _Inline(leaves, _MOST_OPS, graph.all_sizes))
                if name in called and relax.PRIMITIVE not in graph.attributes:
                    leaves[name] = clone(graph)
                    flatten_dataflow(leaves[name])
        for graph in pending.values():
            apply_patterns(graph, _Inline(leaves, _MOST_OPS, graph.all_sizes))
        graphs.remove_unused()
