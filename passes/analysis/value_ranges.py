"""Bounds the integers that scalar ops compute, such as the fields that are cut out of a byte."""

from __future__ import annotations

import itertools
import operator
from collections.abc import Callable

from xdsl.dialects import arith
from xdsl.ir import Operation, SSAValue

from xtir.dialects import tirx
from xtir.dialects.index import Facts
from xtir.dialects.kernels import scalar
from xtir.dialects.support import dtypes

Range = tuple[int, int]
"""The least and the greatest value."""

_MONOTONIC: dict[str, Callable[[int, int], int]] = {
    "arith.addi": operator.add,
    "arith.subi": operator.sub,
    "arith.muli": operator.mul,
    "arith.maxsi": max,
    "arith.minsi": min,
    "arith.shli": operator.lshift,
    "arith.shrsi": operator.rshift,
    "arith.shrui": operator.rshift,
}
"""In each operand, so the extremes are at the corners."""


def _bits(value: SSAValue) -> int:
    return 64 if value.type == dtypes.INDEX else dtypes.of(value.type).bits


class ValueRanges:
    """The integers are taken as signed ones, as the IR has no others."""

    def __init__(self, facts: Facts) -> None:
        self.facts = facts
        self._found: dict[SSAValue, Range | None] = {}

    def of(self, value: SSAValue) -> Range:
        half = 1 << _bits(value) - 1
        return self.unwrapped(value) or (-half, half - 1)

    def unsigned(self, value: SSAValue) -> Range:
        low, high = self.of(value)
        return (low, high) if low >= 0 else (0, (1 << _bits(value)) - 1)

    def unwrapped(self, value: SSAValue) -> Range | None:
        """None unless its op surely gives what it would on unbounded integers."""
        if value not in self._found:
            half = 1 << _bits(value) - 1
            found = self._computed(value.owner) if isinstance(value.owner, Operation) else None
            self._found[value] = found if found and -half <= found[0] and found[1] < half else None
        return self._found[value]

    def _computed(self, op: Operation) -> Range | None:
        match op:
            case arith.ConstantOp():
                return scalar.constant_value(op.result), scalar.constant_value(op.result)
            case tirx.IndexOp():
                low, high = self.facts.bounds(op.exprs[0])
                return (int(low), int(high)) if max(-low, high) < 1 << 62 else None
            case arith.ExtUIOp():
                return self.unsigned(op.input)
            case arith.ExtSIOp() | arith.TruncIOp() | arith.IndexCastOp():
                return self.of(op.operands[0])
            case arith.SelectOp():
                ends = [*self.of(op.lhs), *self.of(op.rhs)]
                return min(ends), max(ends)
            case arith.AndIOp():
                tops = [high for low, high in map(self.of, op.operands) if low >= 0]
                return (0, min(tops)) if tops else None
            case arith.OrIOp() | arith.XOrIOp():
                top = max(self.unsigned(operand)[1] for operand in op.operands)
                return 0, (1 << top.bit_length()) - 1
        return self._at_corners(op) if op.name in _MONOTONIC else None

    def _at_corners(self, op: Operation) -> Range | None:
        lhs, rhs = map(self.of, op.operands)
        if isinstance(op, arith.ShRUIOp):
            lhs = self.unsigned(op.lhs)
        is_shift = isinstance(op, arith.ShLIOp | arith.ShRSIOp | arith.ShRUIOp)
        if is_shift and not 0 <= rhs[0] <= rhs[1] < _bits(op.results[0]):
            return None
        corners = list(itertools.starmap(_MONOTONIC[op.name], itertools.product(lhs, rhs)))
        return min(corners), max(corners)
