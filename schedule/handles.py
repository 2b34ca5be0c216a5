"""Python's view of the results of `sched` ops. TVM calls them random variables."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Any

from xdsl.ir import SSAValue

from xtir.dialects.sched.arguments import BlockType, LoopType

_OPERATORS = ("add", "sub", "mul", "floordiv", "mod")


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


def _operator(name: str, reflected: bool = False) -> Any:
    return lambda self, other: Formula(name, *((other, self) if reflected else (self, other)))


class _Arithmetic:
    __add__, __sub__, __mul__, __floordiv__, __mod__ = map(_operator, _OPERATORS)
    __radd__, __rsub__, __rmul__, __rfloordiv__, __rmod__ = (_operator(name, True) for name in _OPERATORS)


class ExprRV(Handle, _Arithmetic):
    """A sampled integer."""


@dataclass(frozen=True)
class Formula(_Arithmetic):
    """Arithmetic on sampled integers. It becomes steps of the trace when a primitive is given it."""

    operator: str
    lhs: Any
    rhs: Any


def wrap(value: SSAValue) -> Any:
    return {BlockType: SBlockRV, LoopType: LoopRV}.get(type(value.type), ExprRV)(value)
