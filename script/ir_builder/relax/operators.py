"""A Python function for each Relax operator, and for the ops on tuples, shapes and devices."""

from __future__ import annotations

import numbers
from collections.abc import Callable, Sequence
from types import ModuleType, SimpleNamespace
from typing import Any

import numpy as np
from xdsl.dialects.builtin import IntAttr
from xdsl.ir import SSAValue

from xtir.dialects import relax
from xtir.dialects.relax.operator import Operator
from xtir.dialects.support.errors import ScriptError, XtirError, did_you_mean
from xtir.script.ir_builder.base import listed
from xtir.script.ir_builder.ir import device_name
from xtir.script.ir_builder.relax import calls, collectives, distributed, statements
from xtir.script.ir_builder.relax.annotations import Prim, Shape, Tensor, Tuple, sizes_of
from xtir.script.ir_builder.relax.expr import OPERATIONS, Expr, Var, const
from xtir.script.ir_builder.relax.frames import SKETCHED, add, function_frame, value_of
from xtir.script.ir_builder.tirx.expr import DTypeLike, PrimExpr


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
    if isinstance(value, PrimExpr) and value.op == "const":
        return value.args[0]
    if isinstance(value, PrimExpr):
        return function_frame().size(value)
    if is_size and isinstance(value, str):
        return function_frame().size(sizes_of([value])[0])
    return value


def _tensor_dtype(given: dict[str, object]) -> str | None:
    for key, item in given.items():
        if key != "condition" and isinstance(item, Expr) and isinstance(item.ty, Tensor):
            return item.ty.dtype
    return None


def _as_tensor(key: str, item: object, wanted: DTypeLike | None, beside_floats: bool) -> object:
    """A number or a size as a tensor, of the dtype `wanted` if there is one. Anything else as it is."""
    if isinstance(item, PrimExpr) and item.op == "const":
        return const(item.args[0], wanted or item.dtype)
    if isinstance(item, PrimExpr) or isinstance(getattr(item, "ty", None), Prim):
        return FUNCTIONS["reshape"](FUNCTIONS["shape_to_tensor"]([item]), ()).astype(wanted or "int64")
    if not isinstance(item, numbers.Real) or isinstance(item, np.generic):
        return item
    if key == "indices":
        wanted = "int64"
    elif not wanted and beside_floats:
        wanted = "float32"
    try:
        return const(item, wanted)
    except ScriptError as error:
        raise ScriptError(f"{key}: {error.message}; convert the tensor with R.astype") from None


def _operands(given: dict[str, object], dtype: DTypeLike | None) -> list[SSAValue]:
    """A Python number or a size takes the dtype of the tensors beside it."""
    like = _tensor_dtype(given)
    if like:
        given = given | {key: item.item() for key, item in given.items() if isinstance(item, np.number)}
    has_floats = any(isinstance(item, float) for item in given.values())
    wanted = {"condition": "bool", "fill_value": dtype or like}
    return [value_of(_as_tensor(key, item, wanted.get(key, like), has_floats)) for key, item in given.items()]


def _given_operands(operator: Operator, given: dict[str, Any]) -> dict[str, object]:
    """By name. Those of a list `tensors` are `tensors[0]`, `tensors[1]` and so on."""
    operands: dict[str, object] = {}
    for parameter in operator.operands:
        item = given.get(parameter.name)
        if item is None:
            continue
        if parameter.annotation == "Tensors":
            for number, tensor in enumerate(item):
                operands[f"{parameter.name}[{number}]"] = tensor
        else:
            operands[parameter.name] = item
    return operands


def _function(operator: Operator) -> Callable[..., Var]:
    def emit(*args: object, **kwargs: Any) -> Var:
        function_frame()
        try:
            given = operator.signature.bind(*args, **kwargs).arguments
        except TypeError as error:
            raise ScriptError(f"R.{operator.name}: {error}") from None
        operands = _given_operands(operator, given)
        try:
            options = {
                key: _option(value, "Dim" in operator.options[key].annotation)
                for key, value in given.items()
                if key in operator.options
            }
            values = _operands(operands, options.get("dtype"))
            if function_frame().is_sketch:
                return add(operator.create(values, operator.table.checked(options), SKETCHED))
            return add(operator.build(values, **options))
        except XtirError as error:
            raise ScriptError(f"R.{operator.name}: {error.message}") from None

    emit.__name__ = operator.name.rpartition(".")[2]
    emit.__doc__ = operator.definition.__doc__
    vars(emit)["__signature__"] = operator.signature
    return emit


FUNCTIONS = {name: _function(operator) for name, operator in relax.OPERATORS.items()}


def linear(data: object, weight: object, bias: object = None, out_dtype: object = None) -> Var:
    """`data @ weight.T + bias`."""
    product = FUNCTIONS["matmul"](data, FUNCTIONS["permute_dims"](weight), out_dtype)
    if bias is None:
        return product
    return product + bias


def make_tuple(*fields: object) -> Var:
    return Var.of(value_of(fields))


def item(source: object, index: int) -> Var:
    value = value_of(source)
    if function_frame().is_sketch:
        properties = {"index": IntAttr(index)}
        return add(relax.ItemOp.create(operands=[value], result_types=[SKETCHED], properties=properties))
    if not isinstance(index, int) or not isinstance(value.type, relax.TupleType):
        raise ScriptError(
            "only a tuple can be indexed, by an integer; use R.strided_slice or R.take on a tensor"
        )
    if index < 0:
        index += len(value.type.data)
    return add(relax.ItemOp.get(value, index))


OPERATIONS.update(FUNCTIONS, item=item)


def shape(value: Sequence[Any]) -> Var:
    """A list of sizes as a value."""
    return add(relax.SizesOp.get([function_frame().size(size) for size in sizes_of(value)]))


def shape_of(expr: object) -> Var:
    type = value_of(expr).type
    if not isinstance(type, relax.TensorType):
        raise ScriptError("R.shape_of takes a tensor")
    return add(relax.SizesOp.get(type.shape))


def bind_sizes(source: object, names: object = None, message: str | None = None) -> Var:
    """A shape of new sizes, for those in an integer tensor or a shape. `message` says what they are."""
    variable = Var.of(value_of(source))
    if isinstance(variable.ty, Tensor) and variable.ty.dtype != "int64" and "int" in str(variable.ty.dtype):
        variable = variable.astype("int64")
    value = value_of(variable)
    if names is None:
        new = [function_frame().new_size() for _ in range(relax.BindSizesOp.count_in(value.type))]
    else:
        new = sizes_of(names)
    return add(relax.BindSizesOp.get(value, new, message))


def tensor_to_shape(expr: object) -> Var:
    """The elements of a tensor as sizes, which `R.match_cast` can name."""
    return bind_sizes(expr)


def prim_value(value: object) -> Any:
    """A size as a value. A float stays a Python number."""
    if isinstance(value, float) or (isinstance(value, PrimExpr) and value.type.is_float):
        return value
    return Var.of(value_of(value))


def to_vdevice(data: object, dst_vdevice: Any) -> Var:
    """The tensor on a virtual device of the module, or on one named as "llvm" or "cuda:0"."""
    return add(relax.ToVDeviceOp.get(value_of(data), device_name(dst_vdevice)))


def assert_op(condition: object, format_args: object = None, format: str = "") -> Var:
    """End the call with the message `format` unless `condition` holds."""
    if format_args is not None and format_args != []:
        raise ScriptError("the message of R.assert_op cannot show values")
    add(relax.AssertOp.get(value_of(condition), str(format) or "assertion failed"))
    return Var()


def emit_with_type(op: str, args: object, ty_args: object = None) -> Var:
    """Emit the op of a name such as "relax.add" on a list of operands. `ty_args` types its results."""
    name = str(op).removeprefix("relax.")
    operands = listed(args)
    if name == "call_tir" and len(operands) == 2:
        return statements.emit(calls.call_tir(operands[0], operands[1], ty_args))
    if name not in FUNCTIONS:
        raise ScriptError(f"there is no operator {op}{did_you_mean(name, FUNCTIONS)}")
    result = FUNCTIONS[name](*operands)
    annotations = listed(ty_args)
    if len(annotations) > 1:
        return statements.emit(result, Tuple(annotations))
    return statements.emit(result, *annotations)


class OperatorGroup(SimpleNamespace):
    """The operators under a prefix, such as `R.nn`."""


def group(prefix: str, **more: object) -> OperatorGroup:
    own = {name.removeprefix(prefix): f for name, f in FUNCTIONS.items() if name.startswith(prefix)}
    named_class = type(f"R.{prefix.removesuffix('.')}", (OperatorGroup,), {})  # errors show its name
    return named_class(**own, **more)


def _exports(module: ModuleType) -> dict[str, Any]:
    return {name: getattr(module, name) for name in module.__all__}


NAMES: dict[str, Any] = {
    **{name: function for name, function in FUNCTIONS.items() if "." not in name},
    **{f.__name__: f for f in (linear, shape, shape_of, prim_value, to_vdevice, assert_op, const)},
    **{f.__name__: f for f in (bind_sizes, tensor_to_shape)},
    "nn": group("nn.", linear=linear),
    "image": group("image."),
    "dist": group("dist.", **_exports(distributed)),
    "ccl": group("ccl.", **_exports(collectives)),
    "tuple": make_tuple,
    **{f.__name__: f for f in (calls.call_tir, calls.call_tir_inplace)},
    **{f.__name__: f for f in (calls.call_dps_packed, calls.call_pure_packed, calls.call_packed)},
    "print": calls.print_values,
}
"""What `R` and `relax.op` share."""
