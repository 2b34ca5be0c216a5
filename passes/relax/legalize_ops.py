"""Replaces operators by calls of kernels."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

from xdsl.ir import Attribute, SSAValue
from xdsl.pattern_rewriter import PatternRewriter

from xtir.dialects import relax
from xtir.dialects.emitter import Emitter
from xtir.dialects.errors import XtirError, did_you_mean
from xtir.dialects.relax.stages import Equality
from xtir.dialects.rewriting import erase, walk
from xtir.passes.analysis.kernels import may_fail
from xtir.passes.graphs import GraphPass, Graphs, replace
from xtir.passes.infrastructure import OpPattern, apply_patterns
from xtir.script.kernels import Kernel, operator_kernel, scalar_values


def _checked(operands: list[SSAValue], equality: Equality, emitter: Emitter) -> list[SSAValue]:
    """Check an equality, on the operands if they have its size, so that the kernel sees one size."""
    found = list(operands)
    for number, value in enumerate(operands):
        if isinstance(type := value.type, relax.TensorType) and equality.other in type.shape:
            shape = [equality.kept if size == equality.other else size for size in type.shape]
            if equality.kept != 1:  # an extent of 1 would be broadcast
                wanted = relax.TensorType.of(shape, type.dtype, type.device)
                found[number] = emitter.value(relax.MatchCastOp.get(value, wanted, equality.message))
    if found == operands:
        size = emitter.value(relax.SizesOp.get(equality.other))
        emitter.add(relax.MatchCastOp.get(size, relax.SizeType(equality.kept), equality.message))
    return found


@dataclass
class _Legalize(OpPattern[relax.OperatorOp]):
    root = relax.OperatorOp
    graphs: Graphs
    graph: relax.FuncOp
    skipped: Sequence[str]
    made: dict[Any, tuple[Kernel, str]]

    def rewrite(self, op: relax.OperatorOp, rewriter: PatternRewriter) -> None:
        if op.name in self.skipped:
            return
        emitter, operands = Emitter.before(op), list(op.operands)
        for equality in dict.fromkeys(op.applied().equalities):
            operands = _checked(operands, equality, emitter)
        if op.OPERATOR.apply([value.type for value in operands], op.options).type != op.result.type:
            operands = list(op.operands)
        kernel, name = self._kernel(op, tuple(value.type for value in operands))
        sizes = [emitter.value(relax.SizesOp.get(size)) for size in kernel.sizes]
        constants = {value.owner for value in op.operands if isinstance(value.owner, relax.ConstantOp)}
        replace(
            op, relax.CallTIROp.get(name, [*(operands[n] for n in kernel.inputs), *sizes], op.result.type)
        )
        for unused in (constant for constant in constants if constant.result.first_use is None):
            erase(unused)

    def _kernel(self, op: relax.OperatorOp, given: tuple[Attribute, ...]) -> tuple[Kernel, str]:
        values = scalar_values(op)
        if (key := (op.name, op.stored, given, repr(values))) in self.made:
            return self.made[key]
        try:
            kernel = operator_kernel(op.OPERATOR.name, op.OPERATOR.apply(given, op.options, values))
        except XtirError as error:
            raise XtirError(f"{op.name}: {error.message}", op) from None
        # A kernel that can fail is not shared, so that its error points at its own operator.
        if fails := may_fail(kernel.func.op):
            for inner in walk(kernel.func.op):
                inner.location = op.location
        found = kernel, self.graphs.add_kernel(kernel.func.op, self.graph)
        return found if fails else self.made.setdefault(key, found)


@dataclass(frozen=True, kw_only=True)
class LegalizeOps(GraphPass):
    """Replaces each operator by a `relax.call_tir` of a private kernel. Equal kernels are made once.

    Sizes that an operator needs equal get a `relax.match_cast`, and a constant of one element becomes part
    of the kernel. It leaves the `skip-ops`, and with `keep-views` the reshapes, which a plan does for free.
    """

    name = "legalize-ops"
    skip_ops: tuple[str, ...] | None = None
    keep_views: bool = False

    def run(self, graphs: Graphs) -> None:
        known = {operator.op.name: operator for operator in relax.OPERATORS.values()}
        for name in (name for name in self.skip_ops or () if name not in known):
            raise XtirError(f"there is no operator {name}{did_you_mean(name, known)}")
        skipped = [
            *(self.skip_ops or ()),
            *(name for name, op in known.items() if op.is_view and self.keep_views),
        ]
        made: dict[Any, tuple[Kernel, str]] = {}
        for graph in graphs.graphs:
            apply_patterns(graph, _Legalize(graphs, graph, skipped, made))
