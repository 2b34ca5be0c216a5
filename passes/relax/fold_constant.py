"""Computes at compile time what depends on constants alone."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Any

from xdsl.ir import Operation
from xdsl.pattern_rewriter import PatternRewriter

from xtir.dialects import relax, tirx
from xtir.dialects.errors import ExecutionError
from xtir.dialects.index.expr import product
from xtir.dialects.relax import types
from xtir.dialects.relax.interface import assemble
from xtir.dialects.rewriting import erase, find, replace_value
from xtir.passes.analysis.kernels import work_of
from xtir.passes.executor import run_kernel, run_operator
from xtir.passes.graphs import GraphPass, Graphs, replace
from xtir.passes.infrastructure import OpPattern, apply_patterns

_SMALL = 1 << 16
"""A constant of this many bytes may be made from smaller ones, or stand beside its source."""
_MOST_WORK = 1 << 24


@dataclass
class _Fold(OpPattern[Operation]):
    root = relax.OperatorOp, relax.CallTIROp, relax.ItemOp
    graphs: Graphs

    def rewrite(self, op: Operation, rewriter: PatternRewriter) -> None:
        if isinstance(op, relax.ItemOp):
            made = op.source.owner
            if isinstance(made, relax.TupleOp) and relax.array_of(field := made.operands[op.index.data]):
                replace_value(op.result, field)
                erase(op)
            return
        assert isinstance(op, relax.OperatorOp | relax.CallTIROp)
        leaves = types.leaves(op.result.type)
        if any(size.terms for size in op.used_sizes()) or any(
            leaf.device or leaf.sharding for leaf in leaves
        ):
            return
        try:
            found = self._evaluate(op) if self._is_worthwhile(op) else None
        except ExecutionError:  # left for the call to report, as the op may stand in a branch
            return
        if found is not None:
            values = found if isinstance(found, tuple) else [found]
            made = [relax.ConstantOp.get(relax.Array(leaf, value)) for leaf, value in zip(leaves, values)]
            sources = {operand.owner for operand in op.operands}
            replace(op, *made, *([relax.TupleOp.get([c.result for c in made])] if values is found else []))
            for source in (s for s in sources if isinstance(s, Operation) and s.results[0].first_use is None):
                erase(source)

    def _is_worthwhile(self, op: relax.OperatorOp | relax.CallTIROp) -> bool:
        """Whether the operands are known, and folding takes neither much more memory nor much time."""
        freed = 0
        for operand in dict.fromkeys(op.operands):
            if (array := relax.array_of(operand)) is not None:
                freed += array.type.bytes.offset * all(use.operation is op for use in operand.uses)
            elif not isinstance(operand.type, relax.SizeType) or operand.type.data.terms:
                return False
        if isinstance(op, relax.OperatorOp) and op.OPERATOR.is_view:
            return True
        growth = 1 if isinstance(op, relax.OperatorOp) and op.OPERATOR.name == "astype" else 2
        return sum(leaf.bytes.offset for leaf in types.leaves(op.result.type)) <= max(_SMALL, growth * freed)

    def _evaluate(self, op: relax.OperatorOp | relax.CallTIROp) -> Any:
        arrays = [relax.array_of(operand) for operand in op.operands]
        operands = [a.require() if a else assemble(v.type, iter(()), {}) for a, v in zip(arrays, op.operands)]
        if isinstance(op, relax.OperatorOp):
            work = max(product([*r.shape, *r.steps]).offset for r in op.applied().results)
            return run_operator(op, operands, {}) if work <= _MOST_WORK or op.OPERATOR.is_view else None
        kernel = self.graphs.callee(op)
        work = work_of(kernel).substitute(op.bind(kernel).sizes).constant
        if work is None or work > _MOST_WORK or find(kernel, tirx.CallOp) or find(kernel, tirx.WhileOp):
            return None
        return run_kernel(op, kernel, operands, {})


@dataclass(frozen=True)
class FoldConstant(GraphPass):
    """Replaces an operator or a `relax.call_tir` on constants by its result, from the reference executor.

    It leaves those that would need much more memory, such as a broadcast, a weight in a wider type, or the
    transpose of one that has another use. A reshaped constant shares the memory of its source.
    """

    name = "fold-constant"

    def run(self, graphs: Graphs) -> None:
        for graph in graphs.graphs:
            apply_patterns(graph, _Fold(graphs))
