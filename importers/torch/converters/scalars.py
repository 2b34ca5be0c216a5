"""Converts the operators on sizes and other scalars, and the assertions."""

from __future__ import annotations

import math
import operator
from collections.abc import Callable

import torch
from torch.fx.experimental.symbolic_shapes import statically_known_true

from xtir.dialects.index import Expr, const, maximum, minimum
from xtir.dialects.index.expr import product
from xtir.dialects.relax import sizes
from xtir.importers.common.late_sizes import bound
from xtir.importers.common.shapes import expect, shape
from xtir.importers.torch.call import Call, Operand, Size, Value, converts, unsupported
from xtir.importers.torch.symbols import expression
from xtir.importers.torch.tensors import (
    cast,
    is_float,
    require,
    reshape,
)
from xtir.script.ir_builder import relax as R

_ARITHMETIC: dict[object, Callable[..., Expr]] = {
    operator.add: operator.add,
    operator.sub: operator.sub,
    operator.mul: operator.mul,
    operator.floordiv: operator.floordiv,
    operator.mod: operator.mod,
    operator.neg: lambda size: -size,
    torch.sym_max: maximum,
    torch.sym_min: minimum,
}
_ON_FLOATS: dict[object, Callable[..., Value]] = {
    operator.add: R.add,
    operator.sub: R.subtract,
    operator.mul: R.multiply,
    operator.truediv: R.divide,
    operator.pow: R.power,
    operator.neg: R.negative,
    torch.sym_float: lambda x: x,
    torch._sym_sqrt: R.sqrt,  # pyright: ignore[reportAttributeAccessIssue]
}
_ROUNDINGS: dict[object, Callable[..., Value]] = {math.trunc: R.trunc, math.floor: R.floor, math.ceil: R.ceil}


def scalar_arithmetic(call: Call, *operands: Operand) -> Operand:
    """A Python function on scalars. A symbolic float or condition is held as a tensor of no axes."""
    result, function = call.result, call.node.target
    if isinstance(result, int | float):
        return result
    if isinstance(result, torch.SymBool):
        return cast(call.symbols.condition(expression(result)), "int64") >= 0
    if isinstance(result, torch.SymFloat):
        if function not in _ON_FLOATS:
            raise unsupported("this function of floats")
        return _ON_FLOATS[function](*(cast(operand, "float64") for operand in operands))
    if call.symbols.find(result) is None and function in _ARITHMETIC:
        size = _ARITHMETIC[function](*map(const, operands))  # pyright: ignore[reportArgumentType]
        call.symbols.learn(result, sizes.simplified(size))
    if call.symbols.find(result) is None and function in _ROUNDINGS:
        whole = cast(_ROUNDINGS[function](cast(operands[0], "float64")), "int64")
        call.symbols.learn(result, *bound(whole, "a size that is computed in floats"))
    return call.symbols.size(result)


@converts("sym_size.int")
def _size(call: Call, x: Value, dim: int) -> Expr:
    return shape(x)[dim]


@converts("sym_numel")
def _count(call: Call, x: Value) -> Expr:
    return product(shape(x))


@converts("sym_stride.int", "sym_storage_offset")
def _as_traced(call: Call, *_: object) -> Expr:
    """Values have no layout here, so this is the one that they would have in PyTorch."""
    return call.symbols.size(call.result)


@converts("_local_scalar_dense")
def _item(call: Call, x: Value) -> Operand:
    """An integer is the difference of two new sizes, unless PyTorch asserts that it is not negative."""
    if not isinstance(call.result, torch.SymInt | int) or x.ty.dtype == "bool":
        return cast(reshape(x, []), "float64" if is_float(x.ty.dtype) else "bool")
    x = cast(x, "int64")
    what = "an integer that is read from a tensor"
    if statically_known_true(call.result >= 0):
        (size,) = bound(x, what)
    else:
        above, below = bound(R.stack([R.maximum(x, 0), -R.minimum(x, 0)]), what)
        size = above - below
    known = call.symbols.find(call.result)
    if known is None:
        call.symbols.learn(call.result, size)
        return size
    expect(minimum(size - known, known - size), f"{what} must be {sizes.show(known)}")
    return known


@converts("_assert_scalar")
def _assert_scalar(call: Call, condition: Operand, message: str) -> None:
    if isinstance(call.traced(0), torch.SymBool):
        expect(call.symbols.condition(expression(call.traced(0))), message)
    elif not condition:
        raise unsupported("an assertion that always fails")


@converts("_assert_async", "_assert_async.msg")
def _assert_tensor(call: Call, condition: Value, message: str = "") -> None:
    require(cast(condition, "bool"), message)


@converts("sym_constrain_range", "sym_constrain_range_for_size")
def _constrain(call: Call, size: Size, low: int | None, high: int | None) -> None:
    size = const(size)
    if low is not None:
        expect(size - low, f"{sizes.show(size)} must be at least {low}")
    if high is not None and high < sizes.BEYOND:
        expect(high - size, f"{sizes.show(size)} must be at most {high}")


@converts("_assert_tensor_metadata")
def _assert_metadata(call: Call, *_: object) -> None:
    """Tracing has checked it, and a call checks the types of its arguments."""
