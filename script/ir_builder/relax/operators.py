"""A Python function for each Relax operator, and for the ops on tuples, shapes and devices."""

from __future__ import annotations

import numbers
from collections.abc import Callable, Sequence
from types import SimpleNamespace
from typing import Any

import numpy as np
from xdsl.ir import SSAValue

from xtir.dialects import dtypes, relax
from xtir.dialects.errors import ScriptError, XtirError, did_you_mean
from xtir.dialects.relax.operator import Operator
from xtir.script.ir_builder.ir import device_name
from xtir.script.ir_builder.relax import calls, collectives, distributed, statements
from xtir.script.ir_builder.relax.annotations import Prim, Shape, Tensor, Tuple, sizes_of
from xtir.script.ir_builder.relax.expr import Expr, Var, const
from xtir.script.ir_builder.relax.frames import add, function_frame, value_of
from xtir.script.ir_builder.tirx.expr import PrimExpr


def _option(value: Any, is_size: bool) -> Any:
    """An option as Python values and sizes."""
    match getattr(value, "ty", None):
        case Shape() as type:
            value = type.values
        case Prim() as type:
            return type.size
        case Tuple():
            value = list(value)
    if isinstance(value, list | tuple):
        return [_option(item, is_size) for item in value]
    if isinstance(value, PrimExpr):
        return value.args[0] if value.op == "const" else function_frame().size(value)
    return function_frame().size(sizes_of([value])[0]) if is_size and isinstance(value, str) else value


def _operands(given: dict[str, Any], dtype: Any) -> list[SSAValue]:
    """A Python number or a size takes the dtype of the tensors beside it."""
    tensors = [item for key, item in given.items() if isinstance(item, Expr) and key != "condition"]
    like = next((item.ty.dtype for item in tensors if isinstance(item.ty, Tensor)), None)
    given = {
        key: item.item() if like and isinstance(item, np.number) else item for key, item in given.items()
    }
    floats = any(isinstance(item, float) for item in given.values())
    values: list[SSAValue] = []
    for key, item in given.items():
        wanted = "bool" if key == "condition" else (key == "fill_value" and dtype) or like
        if isinstance(item, PrimExpr) and item.op == "const":
            item = const(item.args[0], wanted or item.dtype)
        elif isinstance(item, PrimExpr) or isinstance(getattr(item, "ty", None), Prim):
            item = FUNCTIONS["reshape"](FUNCTIONS["shape_to_tensor"]([item]), ()).astype(wanted or "int64")
        elif isinstance(item, numbers.Real) and not isinstance(item, np.generic):
            try:
                item = const(item, "int64" if key == "indices" else wanted or ("float32" if floats else None))
            except ScriptError as error:
                raise ScriptError(f"{key}: {error.message}; convert the tensor with R.astype") from None
        values.append(value_of(item))
    return values


def _function(operator: Operator) -> Callable[..., Var]:
    def emit(*args: Any, **kwargs: Any) -> Var:
        function_frame()
        try:
            given = operator.signature.bind(*args, **kwargs).arguments
        except TypeError as error:
            raise ScriptError(f"R.{operator.name}: {error}") from None
        operands: dict[str, Any] = {}
        for parameter in (p for p in operator.operands if given.get(p.name) is not None):
            item, listed = given[parameter.name], parameter.annotation == "Tensors"
            operands |= (
                {f"{parameter.name}[{n}]": x for n, x in enumerate(item)}
                if listed
                else {parameter.name: item}
            )
        try:
            options = {
                key: _option(value, "Dim" in operator.options[key].annotation)
                for key, value in given.items()
                if key in operator.options
            }
            return add(operator.build(_operands(operands, options.get("dtype")), **options))
        except XtirError as error:
            raise ScriptError(f"R.{operator.name}: {error.message}") from None

    emit.__name__, emit.__doc__ = operator.name.rpartition(".")[2], operator.definition.__doc__
    vars(emit)["__signature__"] = operator.signature
    return emit


FUNCTIONS = {name: _function(operator) for name, operator in relax.OPERATORS.items()}


def linear(data: Any, weight: Any, bias: Any = None, out_dtype: Any = None) -> Var:
    """`data @ weight.T + bias`."""
    product = FUNCTIONS["matmul"](data, FUNCTIONS["permute_dims"](weight), out_dtype)
    return product if bias is None else product + bias


def make_tuple(*fields: Any) -> Var:
    return Var.of(value_of(fields))


def item(source: Any, index: int) -> Var:
    value = value_of(source)
    if not isinstance(index, int) or not isinstance(value.type, relax.TupleType):
        raise ScriptError(
            "only a tuple can be indexed, by an integer; use R.strided_slice or R.take on a tensor"
        )
    return add(relax.ItemOp.get(value, index + len(value.type.data) * (index < 0)))


def shape(value: Sequence[Any]) -> Var:
    """A list of sizes as a value."""
    return add(relax.SizesOp.get([function_frame().size(size) for size in sizes_of(value)]))


def shape_of(expr: Any) -> Var:
    if not isinstance(type := value_of(expr).type, relax.TensorType):
        raise ScriptError("R.shape_of takes a tensor")
    return add(relax.SizesOp.get(type.shape))


def prim_value(value: Any) -> Any:
    """A size as a value. A float stays a Python number."""
    return (
        value
        if isinstance(value, float) or getattr(value, "type", dtypes.INT64).is_float
        else Var.of(value_of(value))
    )


def to_vdevice(data: Any, dst_vdevice: Any) -> Var:
    """The tensor on a virtual device of the module, or on one named as "llvm" or "cuda:0"."""
    return add(relax.ToVDeviceOp.get(value_of(data), device_name(dst_vdevice)))


def assert_op(condition: Any, format_args: Any = None, format: str = "") -> Var:
    """End the call with the message `format` unless `condition` holds."""
    if format_args is not None and format_args != []:
        raise ScriptError("the message of R.assert_op cannot show values")
    add(relax.AssertOp.get(value_of(condition), str(format) or "assertion failed"))
    return Var()


def emit_with_type(op: str, args: Any, ty_args: Any = None) -> Var:
    """Emit the op of a name such as "relax.add" on a list of operands. `ty_args` types its results."""
    name, operands = str(op).removeprefix("relax."), list(args) if isinstance(args, list | tuple) else [args]
    if name == "call_tir" and len(operands) == 2:
        return statements.emit(calls.call_tir(operands[0], operands[1], ty_args))
    if name not in FUNCTIONS:
        raise ScriptError(f"there is no operator {op}{did_you_mean(name, FUNCTIONS)}")
    listed = list(ty_args) if isinstance(ty_args, list | tuple) else [ty_args]
    return statements.emit(
        FUNCTIONS[name](*operands), Tuple(listed) if len(listed) > 1 else next(iter(listed), None)
    )


class Group(SimpleNamespace):
    """The operators under a prefix, such as `R.nn`."""


def _group(prefix: str, **more: Any) -> Group:
    own = {name.removeprefix(prefix): f for name, f in FUNCTIONS.items() if name.startswith(prefix)}
    return type(f"R.{prefix[:-1]}", (Group,), {})(**own, **more)


def _exports(module: Any) -> dict[str, Any]:
    return {name: getattr(module, name) for name in module.__all__}


NAMES: dict[str, Any] = {
    **{name: function for name, function in FUNCTIONS.items() if "." not in name},
    **{f.__name__: f for f in (linear, shape, shape_of, prim_value, to_vdevice, assert_op, const)},
    "nn": _group("nn.", linear=linear),
    "image": _group("image."),
    "dist": _group("dist.", **_exports(distributed)),
    "ccl": _group("ccl.", **_exports(collectives)),
    "tuple": make_tuple,
    "call_tir": calls.call_tir,
    "call_tir_inplace": calls.call_tir_inplace,
}
"""What `R` and `relax.op` share."""
