"""Where compiled code calls `xtir_poll`, which lets Ctrl-C stop it.

A function counts the ops that it runs, roughly, and polls each time that they reach `BUDGET`. A loop that is
known to run fewer is left as it is. No innermost `for` loop gains an instruction: it is counted as a whole,
or strip by strip.
"""

from __future__ import annotations

import math
from collections.abc import Callable
from enum import Enum, auto

from xdsl.dialects.builtin import i1, i64
from xdsl.ir import Operation, SSAValue

from xtir.backends.llvm.code import Code
from xtir.dialects import tirx
from xtir.dialects.support.caching import cached_property
from xtir.passes.analysis.accesses import Analysis

BUDGET = 1 << 20
_EXTERNAL_CALL = BUDGET >> 4
"""What a C function counts as."""
_LARGE_ITERATION = 1024
"""Beside this many ops, the cost of counting them is lost."""


class Counting(Enum):
    NONE = auto()
    WHOLE = auto()
    """An innermost pass over an array, whose length the memory bounds. The loop around polls."""
    STRIPS = auto()
    ITERATIONS = auto()


def _inner_ops(op: Operation) -> list[Operation]:
    return [inner for region in op.regions for inner in region.block.ops]


def _streams(loop: tirx.ForOp) -> bool:
    for op in loop.body.ops:
        if isinstance(op, tirx.AccessOp) and any(index.stride(loop.var) for index in op.exprs):
            return True
    return False


class OpCounts:
    """Upper bounds on the number of ops that the statements of one function run."""

    def __init__(self, analysis: Analysis) -> None:
        self._analysis = analysis
        self._totals: dict[Operation, float] = {}

    def _iterations(self, op: Operation) -> float:
        if isinstance(op, tirx.WhileOp):
            return math.inf
        if not isinstance(op, tirx.ForOp):
            return 1
        if not op.extent.terms:
            return max(op.extent.offset, 1)
        return max(self._analysis.facts_for(op).bounds(op.extent)[1], 1)

    def _total(self, op: Operation) -> float:
        if isinstance(op, tirx.CallOp) and op.intrinsic is None and not op.calls_llvm:
            return _EXTERNAL_CALL
        if not op.regions:
            return 1
        if op not in self._totals:
            total = self._iterations(op) * (1 + sum(map(self._total, _inner_ops(op))))
            self._totals[op] = total if total <= BUDGET else math.inf
        return self._totals[op]

    def is_long(self, op: Operation) -> bool:
        return self._total(op) > BUDGET

    def of_iteration(self, op: Operation) -> int:
        """The ops of one run of the regions of `op`, without the long loops, which count their own."""
        count = 1
        for inner in _inner_ops(op):
            if not self.is_long(inner):
                count += int(self._total(inner))
            elif not isinstance(inner, tirx.ForOp | tirx.WhileOp):
                count += self.of_iteration(inner)
        return count

    def counting(self, loop: tirx.ForOp) -> Counting:
        if not self.is_long(loop):
            return Counting.NONE
        if any(map(self.is_long, loop.body.ops)):
            return Counting.ITERATIONS
        is_large = self.of_iteration(loop) >= _LARGE_ITERATION
        if any(isinstance(op, tirx.ForOp) for op in loop.body.walk()):
            return Counting.ITERATIONS if is_large else Counting.STRIPS
        if _streams(loop) and self.of_iteration(loop) < _EXTERNAL_CALL:
            return Counting.WHOLE
        return Counting.STRIPS


class Budget:
    """The ops that one function may run before it polls. `require` leaves the function with a status."""

    def __init__(self, code: Code, require: Callable[[SSAValue, SSAValue], None]) -> None:
        self._code = code
        self._require = require

    @cached_property
    def _left(self) -> SSAValue:
        return self._code.variable(BUDGET)

    def poll(self) -> None:
        status = self._code.call("xtir_poll", [], i64)
        self._require(self._code.compare("eq", status, 0), status)

    def spend(self, ops: SSAValue) -> SSAValue:
        left = self._code.binary("sub", self._code.load(self._left, i64), ops)
        self._code.store(left, self._left)
        return left

    def spend_and_poll(self, ops: SSAValue) -> None:
        code = self._code
        is_spent = code.compare("slt", self.spend(ops), 0)
        spent = code.new_block()
        following = code.new_block()
        code.branch(code.intrinsic("expect.i1", [is_spent, code.constant(0, i1)], i1), spent, following)
        code.block = spent
        code.store(code.constant(BUDGET), self._left)
        self.poll()
        code.jump(following)
        code.block = following
