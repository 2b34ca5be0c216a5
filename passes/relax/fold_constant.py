"""Computes at compile time what depends on constants alone."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray
from xdsl.dialects.func import FuncOp
from xdsl.ir import Operation, SSAValue
from xdsl.pattern_rewriter import PatternRewriter

from xtir.dialects import relax, tirx
from xtir.dialects.executor.graphs import run_kernel, run_operator
from xtir.dialects.index.expr import product
from xtir.dialects.kernels.rewriting import erase, find, replace_value, users
from xtir.dialects.relax import types, widths
from xtir.dialects.relax.interface import assemble
from xtir.dialects.relax.values import forwarded_field
from xtir.dialects.support.errors import ExecutionError
from xtir.passes.analysis.accesses import Analysis
from xtir.passes.analysis.kernels import work_of
from xtir.passes.analysis.launching import as_launched
from xtir.passes.manager.patterns import OpPattern, apply_patterns
from xtir.passes.relax.support.graphs import GraphPass, Graphs, replace

_SMALL = 1 << 16
"""A constant of this many bytes may be made from smaller ones, or stand beside its source."""
_MOST_WORK = 1 << 24
_MOST_SINGLE_STEPS = 1 << 9


Foldable = relax.OperatorOp | relax.CallTIROp


def _rounded(values: NDArray[np.generic], type: relax.TensorType) -> NDArray[np.generic] | None:
    """Values that would be held in float32, in their declared type; None if that would lose too much.

    Weights may lose digits, as they would else be computed on each call, but not their range.
    """
    with np.errstate(over="ignore"):
        narrow = values.astype(type.dtype.numpy)
    back = narrow.astype(values.dtype)
    if narrow.nbytes > _SMALL:
        is_kept = np.array_equal(np.isfinite(back), np.isfinite(values))
    else:
        is_kept = np.array_equal(back, values, equal_nan=True)
    return narrow if is_kept else None


def _is_known(value: SSAValue) -> bool:
    if isinstance(value.type, relax.SizeType):
        return not value.type.data.terms
    return relax.array_of(value) is not None


def _scatters(kernel: FuncOp) -> bool:
    """Whether it stores at loaded indices, which the executor does one element at a time."""
    accesses = Analysis(kernel).accesses(kernel)
    return any(access.writes and access.loaded(access.indices) for access in accesses)


def _is_worthwhile(op: Foldable) -> bool:
    """Whether the result takes not much more memory than folding frees."""
    if isinstance(op, relax.OperatorOp) and op.OPERATOR.is_view:
        return True
    needed = sum(tensor.bytes.offset for tensor in types.tensors(op.result.type))
    if needed <= _SMALL:
        return True
    freed = 0
    for operand in dict.fromkeys(op.operands):
        array = relax.array_of(operand)
        if array is not None and all(use.operation is op for use in operand.uses):
            freed += array.type.bytes.offset
    is_cast = isinstance(op, relax.OperatorOp) and op.OPERATOR.name in ("astype", "demote")
    if needed <= (freed if is_cast else 2 * freed):
        return True
    return _is_reduced_away(op)


def _is_reduced_away(op: Foldable) -> bool:
    """Whether only a small result is made of it, as of the squares in the norm of a weight."""
    readers = users(op.result)
    for user in readers:
        if not isinstance(user, relax.OperatorOp) or len(set(user.operands)) > 1:
            return False
        if any(size.terms for size in user.used_sizes()):
            return False
        if sum(tensor.bytes.offset for tensor in types.tensors(user.result.type)) > _SMALL:
            return False
    return bool(readers)


@dataclass
class _Fold(OpPattern[Operation]):
    root = relax.OperatorOp, relax.CallTIROp, relax.ItemOp
    graphs: Graphs
    unrounded: set[SSAValue]

    def rewrite(self, op: Operation, rewriter: PatternRewriter) -> None:
        if isinstance(op, relax.ItemOp):
            self._forward_field(op)
            return
        assert isinstance(op, Foldable)
        if not all(map(_is_known, op.operands)) or any(size.terms for size in op.used_sizes()):
            return
        leaves = types.tensors(op.result.type)
        if any(leaf.device or leaf.sharding for leaf in leaves) or not _is_worthwhile(op):
            return
        try:
            values = self._evaluate(op)
        except ExecutionError:  # left for the call to report, as the op may stand in a branch
            return
        if values is None:
            return
        made: list[Operation] = []
        for leaf, value in zip(leaves, values):
            if op.result in self.unrounded:
                value = _rounded(value, leaf)
            if value is None:
                return
            made.append(relax.ConstantOp.get(relax.Array(leaf, value)))
        if isinstance(op.result.type, relax.TupleType):
            made.append(relax.TupleOp.get([constant.results[0] for constant in made]))
        sources = dict.fromkeys(op.operands)
        replace(op, *made)
        if isinstance(made[-1], relax.TupleOp):
            self._forward_fields(made[-1])
        for source in sources:
            if source.first_use is None and isinstance(source.owner, Operation):
                erase(source.owner)

    def _forward_fields(self, fields: relax.TupleOp) -> None:
        """At once, since a constant that the tuple still uses would not be folded further."""
        for user in users(fields.result):
            if isinstance(user, relax.ItemOp):
                self._forward_field(user)
        if fields.result.first_use is None:
            erase(fields)

    def _forward_field(self, op: relax.ItemOp) -> None:
        field = forwarded_field(op)
        if field is not None and relax.array_of(field):
            replace_value(op.result, field)
            erase(op)

    def _evaluate(self, op: Foldable) -> tuple[NDArray[np.generic], ...] | None:
        """An array for each result, unless that would take long."""
        operands: list[Any] = []
        for operand in op.operands:
            array = relax.array_of(operand)
            operands.append(array.require() if array else assemble(operand.type, iter(()), {}))
        if isinstance(op, relax.OperatorOp):
            work = max(product([*r.shape, *r.steps]).offset for r in op.applied().results)
            if work > _MOST_WORK and not op.OPERATOR.is_view:
                return None
            found = run_operator(op, operands, {}, op.result in self.unrounded)
        else:
            kernel = self.graphs.kernel(op)
            work = work_of(kernel).substitute(self.graphs.binding(op).sizes).constant
            if work is None or work > _MOST_WORK or find(kernel, tirx.OpaqueOp) or find(kernel, tirx.WhileOp):
                return None
            if work > _MOST_SINGLE_STEPS and _scatters(kernel):
                return None
            found = run_kernel(op, as_launched(kernel), operands, {})
        return found if isinstance(found, tuple) else (found,)


@dataclass(frozen=True)
class FoldConstant(GraphPass):
    """Replaces an operator or a `relax.call_tir` on constants by its result, from the reference executor.

    It leaves those that would need much more memory, such as a broadcast, a weight in a wider type, or the
    transpose of one that has another use. A reshaped constant shares the memory of its source. It also leaves
    a small 16-bit result that would lose digits, if other operators would have read it in float32.
    """

    name = "fold-constant"

    def run(self, graphs: Graphs) -> None:
        for graph in graphs.graphs:
            apply_patterns(graph, _Fold(graphs, widths.unrounded(graph)))
