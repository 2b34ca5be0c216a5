"""The steps on tensors and scalars that converters share."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import numpy as np

from xtir.dialects import relax
from xtir.dialects.index import Expr, const
from xtir.dialects.relax.stages import accumulator
from xtir.dialects.support import dtypes
from xtir.importers.common.shapes import shape
from xtir.importers.torch.call import Operand, Size, Value, unsupported
from xtir.script.ir_builder import relax as R
from xtir.script.ir_builder.relax.expr import Var
from xtir.script.ir_builder.relax.frames import function_frame


def is_float(dtype: str) -> bool:
    return dtypes.named(dtype).is_float


def wide(dtype: str) -> str:
    """The type in which PyTorch computes with `dtype`."""
    return accumulator(dtypes.named(dtype)).name


def cast(operand: Operand, dtype: str) -> Value:
    """A tensor or a scalar as a tensor of `dtype`. An integer that is out of range wraps."""
    if isinstance(operand, Expr):
        operand = R.reshape(R.shape_to_tensor([operand]), []) if operand.terms else operand.offset
    if isinstance(operand, Value):
        source = operand.ty.dtype
        if source == dtype:
            return operand
        if is_float(source) and dtype in ("uint8", "int8", "int16"):
            operand = operand.astype("int64")  # a direct cast would saturate
        return operand.astype(dtype)
    if not isinstance(operand, int | float):
        raise unsupported(f"a {type(operand).__name__} as an operand")
    with np.errstate(all="ignore"):
        return R.const(np.array(operand).astype(dtypes.named(dtype).numpy))


def filled(extents: Sequence[Size], value: Operand, dtype: str) -> Value:
    return R.full(list(extents), cast(value, dtype))


def operand_of(x: Value, operator: str) -> Value | None:
    """What `x` is made from, if that Relax operator makes it."""
    maker = x.value.owner if isinstance(x, Var) and x.value is not None else None
    if isinstance(maker, relax.OperatorOp) and maker.OPERATOR.name == operator:
        return Var.of(maker.operands[0])
    return None


def reshape(x: Value, extents: Sequence[Size]) -> Value:
    """A reshape that undoes earlier ones gives their source, so that none stands between two kernels."""
    wanted = [const(extent) for extent in extents]
    source: Value | None = x
    while source is not None:
        if shape(source) == wanted:
            return source
        source = operand_of(source, "reshape")
    return R.reshape(x, wanted, allowzero=True)


def broadcast(x: Value, extents: Sequence[Size]) -> Value:
    wanted = [const(extent) for extent in extents]
    return x if shape(x) == wanted else R.broadcast_to(x, wanted)


def permute(x: Value, order: Sequence[int]) -> Value:
    return x if list(order) == list(range(x.ty.ndim)) else R.permute_dims(x, list(order))


def inverse(order: Sequence[int]) -> list[int]:
    return [order.index(axis) for axis in range(len(order))]


def with_axis(x: Value) -> Value:
    """PyTorch lets a tensor of no axes stand for a vector of one element."""
    return x if x.ty.ndim else reshape(x, [1])


def axis_of(x: Value, dim: int) -> int:
    return dim % max(x.ty.ndim, 1)


def along(vector: Value, axis: int, rank: int) -> Value:
    """A vector in the shape that broadcasts it along one of `rank` axes."""
    return reshape(vector, [*shape(vector), *[1] * (rank - 1 - axis)])


def per_axis(values: Any, rank: int) -> list[Any]:
    """An argument that has a value for each axis, or one for all."""
    values = list(values) if isinstance(values, list | tuple) else [values]
    return values * rank if len(values) == 1 else values


def require(condition: Value, message: str) -> None:
    """Ends a call with an error unless all elements are true."""
    function_frame().is_pure = False
    R.assert_op(R.min(condition), format=message)
