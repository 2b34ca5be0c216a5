"""Writes arithmetic on SSA values with Python's operators."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

from xdsl.ir import SSAValue

from xtir.dialects import tirx
from xtir.dialects.kernels.emitter import Emitter
from xtir.dialects.support import dtypes


def _method(floats: str, integers: str = "") -> Callable[[Number, Number | float], Number]:
    def method(self: Number, other: Number | float) -> Number:
        opcode = floats if self.type.is_float else integers
        return self.apply(f"arith.{opcode}", other)

    return method


def _comparison(predicate: str) -> Callable[[Number, Number | float], Number]:
    return lambda self, other: self.apply("arith.cmpf", other, predicate=predicate)


@dataclass(eq=False)
class Number:
    """An SSA value whose Python operators emit ops."""

    value: SSAValue
    emitter: Emitter

    @property
    def type(self) -> dtypes.DType:
        return dtypes.of(self.value.type)

    def like(self, number: Number | float) -> Number:
        if isinstance(number, Number):
            return number
        return Number(self.emitter.constant(number, self.type, dtypes.lanes(self.value.type)), self.emitter)

    def apply(self, name: str, *others: Number | float, **options: Any) -> Number:
        operands = [self.like(other).value for other in others]
        return Number(self.emitter.op(name, self.value, *operands, **options), self.emitter)

    __add__ = _method("addf", "addi")
    __sub__ = _method("subf", "subi")
    __mul__ = _method("mulf", "muli")
    __truediv__ = _method("divf")
    __and__ = _method("", "andi")
    __xor__ = _method("", "xori")
    __or__ = _method("", "ori")
    __lshift__ = _method("", "shli")
    __rshift__ = _method("", "shrsi")
    __lt__ = _comparison("olt")
    __gt__ = _comparison("ogt")
    equals = _comparison("oeq")

    def __rsub__(self, other: float) -> Number:
        return self.like(other) - self

    def __rtruediv__(self, other: float) -> Number:
        return self.like(other) / self

    def __abs__(self) -> Number:
        return self.apply("math.absf")

    def __neg__(self) -> Number:
        return self.apply("arith.negf")

    def to(self, type: dtypes.DType) -> Number:
        return Number(self.emitter.cast(self.value, self.type, type), self.emitter)

    def bits(self, type: dtypes.DType) -> Number:
        return self.apply("arith.bitcast", to=type.value)

    def unless(self, condition: Number, other: Number | float) -> Number:
        """`other` where the condition holds, and this value elsewhere."""
        return condition.apply("arith.select", self.like(other), self)

    def clamp(self, low: float, high: float) -> Number:
        return self.apply("arith.maximumf", low).apply("arith.minimumf", high)

    def unless_any(self, condition: Number, other: Callable[[Emitter], Number]) -> Number:
        """As `unless`, for a rare and costly `other`, which is computed only if some lane needs it."""
        test = condition.value
        if dtypes.lanes(test.type):
            test = self.emitter.value(tirx.ReduceOp.get("arith.ori", test))
        branch = self.emitter.add(tirx.IfOp.get(test, [self.value.type]))
        rare = self.emitter.into(branch.then_body)
        rare.add(
            tirx.YieldOp.get(Number(condition.value, rare).apply("arith.select", other(rare), self).value)
        )
        self.emitter.into(branch.else_body).add(tirx.YieldOp.get(self.value))
        return Number(branch.results[0], self.emitter)
