"""The base of the ops of `gpux`."""

from __future__ import annotations

from collections.abc import Sequence
from typing import ClassVar, Self

from xdsl.dialects import arith
from xdsl.dialects.builtin import IntegerAttr
from xdsl.ir import SSAValue
from xdsl.utils.exceptions import VerifyException

from xtir.dialects.core import buffers
from xtir.dialects.core.traits import CallArgument, OpaqueOp
from xtir.dialects.support import dtypes


class GpuOp(OpaqueOp):
    TAKES: ClassVar[str]
    """The arguments of its call in TVMScript, as a message names them."""
    TYPED_ARGUMENT: ClassVar[int | None] = None
    """The argument of that call whose type the result has."""
    TAKES_BUFFERS: ClassVar[bool] = False
    """Its numbers are then indices, and the `tirx.opaque_access` ops before it state what it touches."""

    @classmethod
    def from_call(cls, name: str, arguments: Sequence[CallArgument]) -> Self | None:
        """The inverse of `as_call`; None if the arguments are not those of this op."""
        raise NotImplementedError

    def is_well_typed(self) -> bool:
        return True

    def verify_(self) -> None:
        numbers = [value for value in self.operands if not (self.TAKES_BUFFERS and buffers.is_buffer(value))]
        if not all(dtypes.supported(value.type) for value in numbers) or not self.is_well_typed():
            raise VerifyException(f"it takes {self.TAKES}")


def values_of(arguments: Sequence[CallArgument]) -> list[SSAValue] | None:
    """The arguments of a call, if all are values."""
    values = [argument for argument in arguments if isinstance(argument, SSAValue)]
    return values if len(values) == len(arguments) else None


def constants_of(arguments: Sequence[CallArgument]) -> list[int] | None:
    """The arguments of a call, if all are constant integers."""
    numbers: list[int] = []
    for argument in arguments:
        match argument:
            case SSAValue(owner=arith.ConstantOp(value=IntegerAttr() as number)):
                numbers.append(number.value.data)
            case _:
                return None
    return numbers
