"""Removes what no result depends on."""

from __future__ import annotations

from dataclasses import dataclass

from xdsl.ir import Block, Operation, Region

from xtir.dialects import relax
from xtir.dialects.core import edits
from xtir.dialects.index import Var
from xtir.dialects.kernels.emitter import Emitter
from xtir.dialects.kernels.rewriting import erase, replace_value
from xtir.dialects.relax.function import outputs_of
from xtir.dialects.relax.syntax import RelaxOp
from xtir.dialects.relax.values import checking_ops
from xtir.dialects.support.errors import XtirError, did_you_mean
from xtir.passes.relax.support.graphs import GraphPass, Graphs


def _drop_unused_outputs(op: relax.DataflowOp) -> relax.DataflowOp:
    kept = [(result, value) for result, value in zip(op.results, outputs_of(op.region)) if result.first_use]
    if len(kept) == len(op.results):
        return op
    assert op.region.block.last_op is not None
    edits.set_operands(op.region.block.last_op, [value for _, value in kept])
    block = op.region.detach_block(0)
    smaller = Emitter.before(op).add(relax.DataflowOp.get(Region(block)))
    for (old, _), new in zip(kept, smaller.results):
        new.name_hint = old.name_hint
        replace_value(old, new)
    erase(op)
    return smaller


def _keep_checks(op: relax.OperatorOp, needed: set[Var]) -> None:
    """Other types may have been derived from the shape of its result, which is right only if these pass."""
    emitter = Emitter.before(op)
    for equality in dict.fromkeys(op.applied().equalities):
        needed |= equality.kept.vars | equality.other.vars
        for check in checking_ops(equality):
            emitter.add(check)


def remove_dead_ops(block: Block, needed: set[Var] | None = None) -> None:
    """`needed` has the sizes that later ops use, and receives those of the ops that stay."""
    needed = set() if needed is None else needed
    op: Operation
    for op in reversed(list(block.ops)[:-1]):
        assert isinstance(op, RelaxOp)
        is_used = any(result.first_use for result in op.results) or not needed.isdisjoint(op.defined_sizes())
        if not is_used and not relax.has_effect(op):
            if isinstance(op, relax.OperatorOp):
                _keep_checks(op, needed)
            erase(op)
            continue
        if isinstance(op, relax.DataflowOp):
            op = _drop_unused_outputs(op)
        needed.update(variable for size in op.used_sizes() for variable in size.vars)
        for region in op.regions:
            remove_dead_ops(region.block, needed)


@dataclass(frozen=True)
class DeadCodeElimination(GraphPass):
    """Removes the unused pure ops, and then the private functions that nothing calls.

    A `relax.match_cast` that has something to check stays, and so do the `entry-functions`. An operator
    leaves its checks of sizes behind.
    """

    name = "dead-code-elimination"
    entry_functions: tuple[str, ...] | None = None

    def run(self, graphs: Graphs) -> None:
        entries = self.entry_functions or ()
        for name in entries:
            if name not in graphs.functions:
                raise XtirError(f"the module has no function {name}{did_you_mean(name, graphs.functions)}")
        for graph in graphs.graphs:
            remove_dead_ops(graph.body.block)
        graphs.remove_unused(entries)
