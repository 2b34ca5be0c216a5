"""Computes 64-bit integers in fewer bits where their bounds allow it."""

from __future__ import annotations

import itertools
import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass

from xdsl.dialects import arith
from xdsl.dialects.builtin import i64
from xdsl.dialects.func import FuncOp
from xdsl.ir import Operation, SSAValue
from xdsl.pattern_rewriter import PatternRewriter

from xtir.dialects import tirx
from xtir.dialects.core import buffers, edits
from xtir.dialects.core.indexed import IndexedOp, var
from xtir.dialects.index.expr import product
from xtir.dialects.kernels import scalar
from xtir.dialects.kernels.emitter import Emitter
from xtir.dialects.kernels.function import INDEX_TYPE
from xtir.dialects.kernels.rewriting import find, remove_dead_code
from xtir.dialects.support import dtypes
from xtir.dialects.support.dtypes import DType
from xtir.dialects.support.errors import ArgumentError
from xtir.passes.analysis.accesses import Analysis
from xtir.passes.manager.base import FunctionPass
from xtir.passes.manager.patterns import OpPattern, apply_patterns

_BOUNDS: dict[str, Callable[[int, int], int]] = {
    "arith.addi": int.__add__, "arith.subi": int.__sub__, "arith.muli": int.__mul__,
    "arith.minsi": min, "arith.maxsi": max,
}  # fmt: skip
"""The ops whose results are extreme where their operands are."""
_SHRINKING = ("arith.floordivsi", "arith.divsi", "arith.remsi", "tirx.floormod")
_SIGNED = ("eq", "ne", "slt", "sle", "sgt", "sge")


class _Narrow(OpPattern[Operation]):
    """`narrow` has a twin in the narrow type, and bounds, for each 64-bit value that fits."""

    root = (arith.ConstantOp, tirx.BroadcastOp, tirx.LanewiseOp, *scalar.OPS.values())

    def __init__(self, analysis: Analysis, type: DType) -> None:
        self.analysis = analysis
        self.type = type
        self.narrow: dict[SSAValue, tuple[SSAValue, int, int]] = {}

    def rewrite(self, op: Operation, rewriter: PatternRewriter) -> None:
        opcode = scalar.opcode(op)
        result = op.results[0]
        if result in self.narrow:
            return
        numbers = list(op.operands)
        if opcode == "arith.select":
            del numbers[0]
        twins = [self.narrow[value][0] if value in self.narrow else value for value in op.operands]
        has_twins = bool(numbers) and all(value in self.narrow for value in numbers)
        emitter = Emitter.before(op)
        if dtypes.element(result.type) != i64:
            if has_twins and (opcode == "arith.sitofp" or scalar.predicate_of(op) in _SIGNED):
                same = emitter.op(opcode, *twins, to=result.type, predicate=scalar.predicate_of(op))
                rewriter.replace(op, [], [same])
            return
        ranges: list[Sequence[int]] = []
        if has_twins:
            ranges = [self.narrow[value][1:] for value in numbers]
        low, high = self._bounds(op, ranges)
        if low < self.type.limits[0] or high > self.type.limits[1]:
            return
        if low == high:
            twin = emitter.constant(low, self.type, dtypes.lanes(result.type))
        elif isinstance(op, tirx.BroadcastOp):
            twin = emitter.broadcast(twins[0], dtypes.lanes(result.type))
        elif dtypes.element(twins[0].type) == self.type.value and opcode == "arith.extsi":
            twin = twins[0]
        else:
            twin = emitter.op(opcode, *twins, to=self.type.value)
        if scalar.constant_value(result) is None:
            result = emitter.op("arith.extsi", twin, to=i64)
            rewriter.replace(op, [], [result])
        self.narrow[result] = twin, int(low), int(high)

    def _bounds(self, op: Operation, ranges: Sequence[Sequence[int]]) -> tuple[float, float]:
        opcode = scalar.opcode(op)
        if (number := scalar.constant_value(op.results[0])) is not None:
            return number, number
        if opcode == "arith.index_cast":
            source = op.operands[0]
            context = self.analysis.at(op)
            if isinstance(index := source.owner, tirx.IndexOp):
                return self.analysis.facts_for(index).bounds(context.resolve(index.exprs[0]))
            return context.facts.bounds(context.resolve(var(source).expr))
        if opcode == "arith.extui":
            return 0, 2 ** dtypes.of(op.operands[0].type).bits - 1
        if opcode == "arith.extsi":
            half = 2 ** (dtypes.of(op.operands[0].type).bits - 1)
            return -half, half - 1
        ends = [end for bounds in ranges for end in bounds]
        if ranges and opcode in _BOUNDS:
            ends = list(itertools.starmap(_BOUNDS[opcode], itertools.product(*ranges)))
        elif ranges and opcode in _SHRINKING:
            if min(ends) < 0:
                ends += [-end for end in ends]
            ends.append(0)
        elif not ranges or opcode not in ("arith.select", tirx.BroadcastOp.name):
            return -math.inf, math.inf
        return min(ends), max(ends)


def _indices_fit(function: FuncOp, type: DType) -> bool:
    analysis = Analysis(function)
    least, most = type.limits
    for op in find(function, IndexedOp):
        for expr in op.exprs:
            low, high = analysis.facts_for(op).bounds(analysis.at(op).resolve(expr))
            if low < least or high > most:
                return False
    return all(product(buffers.shape_of(a)).offset <= most for a in function.args if buffers.is_buffer(a))


@dataclass(frozen=True)
class NarrowDataType(FunctionPass):
    """Computes each `int64` value whose bounds fit `target-bits` (8, 16 or 32) in that many bits.

    If every index of a function fits 32 bits, its TVMScript has `int32` loops and extents from then on. In
    the IR an index has no width.
    """

    name = "narrow-data-type"
    namespace = "tirx."
    target_bits: int = 32

    def __post_init__(self) -> None:
        if self.target_bits not in (8, 16, 32, 64):
            raise ArgumentError(f"target_bits is 8, 16, 32 or 64, not {self.target_bits!r}")

    def run(self, function: FuncOp) -> None:
        if self.target_bits < 64:
            apply_patterns(function, _Narrow(Analysis(function), dtypes.named(f"int{self.target_bits}")))
            remove_dead_code(function)
            if _indices_fit(function, dtypes.INT32):
                edits.pop_attribute(function, INDEX_TYPE)
