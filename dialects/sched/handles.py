"""Python's view of the results of `sched` ops. TVM calls them random variables."""

from __future__ import annotations

from dataclasses import dataclass

from xdsl.ir import SSAValue

from xtir.dialects.sched.arguments import BlockType, LoopType


@dataclass(frozen=True, repr=False)
class Handle:
    """It is valid in the schedule that made it, and in the copies made since."""

    value: SSAValue

    def __repr__(self) -> str:
        return f"{type(self).__name__}({id(self.value):#x})"


class SBlockRV(Handle):
    """A block, wherever later steps move it."""


class LoopRV(Handle):
    """A loop, until a step replaces it."""


class _Arithmetic:
    def __add__(self, other: int | _Arithmetic) -> Formula:
        return Formula("add", self, other)

    def __radd__(self, other: int) -> Formula:
        return Formula("add", other, self)

    def __sub__(self, other: int | _Arithmetic) -> Formula:
        return Formula("sub", self, other)

    def __rsub__(self, other: int) -> Formula:
        return Formula("sub", other, self)

    def __mul__(self, other: int | _Arithmetic) -> Formula:
        return Formula("mul", self, other)

    def __rmul__(self, other: int) -> Formula:
        return Formula("mul", other, self)

    def __floordiv__(self, other: int | _Arithmetic) -> Formula:
        return Formula("floordiv", self, other)

    def __rfloordiv__(self, other: int) -> Formula:
        return Formula("floordiv", other, self)

    def __mod__(self, other: int | _Arithmetic) -> Formula:
        return Formula("mod", self, other)

    def __rmod__(self, other: int) -> Formula:
        return Formula("mod", other, self)


class ExprRV(Handle, _Arithmetic):
    """A sampled integer."""


@dataclass(frozen=True)
class Formula(_Arithmetic):
    """Arithmetic on sampled integers. It becomes steps of the trace when a primitive is given it."""

    operator: str
    lhs: int | _Arithmetic
    rhs: int | _Arithmetic


def wrap(value: SSAValue) -> Handle:
    if isinstance(value.type, BlockType):
        return SBlockRV(value)
    if isinstance(value.type, LoopType):
        return LoopRV(value)
    return ExprRV(value)
