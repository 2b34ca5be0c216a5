"""Emits calls: of Relax functions, of PrimFuncs, and of kernels made from tensor expressions."""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from typing import Any

from xdsl.ir import Attribute, SSAValue

from xtir.dialects import relax
from xtir.dialects.relax.packed import Argument
from xtir.dialects.relax.stages import Equality
from xtir.dialects.relax.values import checking_ops
from xtir.dialects.support.errors import ScriptError, XtirError
from xtir.dialects.support.global_functions import PRINT
from xtir.passes.manager.module import PrimFunc
from xtir.script import te
from xtir.script.ir_builder.base import listed
from xtir.script.ir_builder.relax.annotations import ShapeExpr, Tuple
from xtir.script.ir_builder.relax.expr import Expr, Var
from xtir.script.ir_builder.relax.frames import add, block_frame, function_frame, value_of
from xtir.script.ir_builder.sizes import from_size
from xtir.script.ir_builder.tirx.expr import PrimExpr
from xtir.script.kernels import kernel_of, placeholder


def _items(args: object) -> list[Any]:
    if isinstance(args, ShapeExpr):
        return [args]
    if isinstance(args, Expr) and isinstance(args.ty, Tuple):
        return list(args)
    return listed(args)


def _fields(args: object) -> list[SSAValue]:
    return [value_of(item) for item in _items(args)]


def _result(out_ty: object) -> Attribute:
    if out_ty is not None:
        annotations = listed(out_ty)
        annotation = annotations[0] if len(annotations) == 1 else Tuple(annotations)
        type = function_frame().resolve(annotation)
        if type is not None:
            return type
    raise ScriptError("out_ty must give the shape and the dtype of each result")


def _call_tir(gvar: object, values: Sequence[SSAValue], type: Attribute, inplace: Sequence[int]) -> Var:
    name, callee = function_frame().callee(gvar)
    op = relax.CallTIROp.get(name, values, type, inplace)
    try:
        op.check()
        if callee is not None and not function_frame().is_sketch:
            op.bind(callee.op)
    except XtirError:
        op.drop_all_references()
        raise
    return add(op)


def _scalars(tir_vars: Any) -> list[SSAValue]:
    if tir_vars is None:
        return []
    if isinstance(tir_vars, Expr):
        tir_vars = tir_vars.ty.values
    return [value_of(size) for size in tir_vars]


def call_tir(
    gvar: object, args: object, out_ty: object = None, tir_vars: Any = None, *, out_sinfo: object = None
) -> Var:
    """Run a PrimFunc on tensors and sizes. Its last buffers are the results, of the types in `out_ty`."""
    return _call_tir(gvar, _fields(args) + _scalars(tir_vars), _result(out_ty or out_sinfo), ())


def call_tir_inplace(
    gvar: object,
    args: object,
    inplace_indices: int | Sequence[int],
    out_ty: object = None,
    tir_vars: Any = None,
    *,
    out_sinfo: object = None,
) -> Var:
    """As `call_tir`, but each result is the argument that its index names, updated; or new, for -1."""
    indices = listed(inplace_indices)
    if not indices or not all(isinstance(index, int) and abs(index) < 1 << 32 for index in indices):
        raise ScriptError("inplace_indices must be the number of an argument, or a list of those")
    return _call_tir(gvar, _fields(args) + _scalars(tir_vars), _result(out_ty or out_sinfo), indices)


def _packed_argument(item: object) -> Argument:
    if isinstance(item, PrimExpr) and item.op == "const" and item.type.is_float:
        return item.as_constant()
    return item if isinstance(item, str | float | bool) else value_of(item)


def _call_packed(func: object, args: Sequence[object], ty: object, dps: bool, impure: bool = False) -> Var:
    if not isinstance(func, str):
        raise ScriptError(f"a packed call takes the name of a function, not {type(func).__name__}")
    result = relax.TupleType(()) if impure and ty is None else _result(ty)
    arguments = [_packed_argument(item) for item in args]
    return add(relax.CallPackedOp.get(str(func), arguments, result, dps=dps, impure=impure))


def call_dps_packed(func: str, args: object, out_ty: object = None, *, out_sinfo: object = None) -> Var:
    """Call a registered function, which fills its last arguments. Those are the results, of `out_ty`."""
    return _call_packed(func, _items(args), out_ty or out_sinfo, dps=True)


def call_pure_packed(func: str, *args: object, ty_args: object = None, sinfo_args: object = None) -> Var:
    """Call a registered function, which returns tensors of the types `ty_args`."""
    return _call_packed(func, args, ty_args or sinfo_args, dps=False)


def call_packed(func: str, *args: object, ty_args: object = None, sinfo_args: object = None) -> Var:
    """As `call_pure_packed`, for a function with effects. It need not have a result."""
    return _call_packed(func, args, ty_args or sinfo_args, dps=False, impure=True)


def print_values(*values: object, format: str = "") -> Var:
    """Print values when the function runs, each in the place of a `{}` of `format` if there is one."""
    return call_packed(PRINT, format, *values)


def emit_te(func: Callable[..., Any], *args: object, **kwargs: Any) -> Var:
    """Call `func` with `te` placeholders for the tensors among its arguments, and emit a call of its result.

    `primfunc_name_hint` names the kernel, and `primfunc_attrs` gives it attributes.
    """
    frame = function_frame()
    inputs: dict[te.Tensor, SSAValue] = {}

    def translate(item: object) -> Any:
        if isinstance(item, ShapeExpr):
            return list(item)
        if isinstance(item, list | tuple):
            return type(item)(map(translate, item))
        if isinstance(item, Mapping):
            return {key: translate(value) for key, value in item.items()}
        if not isinstance(item, Expr):
            return item
        value = value_of(item)
        match value.type:
            case relax.TensorType() as tensor:
                made = placeholder(tensor, getattr(item, "name_hint", "") or f"x{len(inputs)}")
                inputs[made] = value
                return made
            case relax.TupleType():
                return translate(list(item))
            case relax.SizeType() as size:
                return from_size(size.data)
        return list(item.ty.values)

    name = kwargs.pop("primfunc_name_hint", None)
    attrs = kwargs.pop("primfunc_attrs", None)
    results = listed(func(*translate(args), **translate(kwargs)))
    if not results or not all(isinstance(result, te.Tensor) for result in results):
        raise ScriptError("the function given to emit_te must return one or more te tensors")
    name = name or getattr(func, "__name__", "compute").strip("<>").replace("lambda", "compute")
    for kept, other, message in te.checks_of(results):
        for check in checking_ops(Equality(frame.size(kept), frame.size(other), message)):
            add(check)
    kernel = kernel_of(name, list(inputs), results)
    values = list(inputs.values())
    fields = [relax.TensorType.of(map(frame.size, result.shape), result.type) for result in results]
    operands = [*(values[number] for number in kernel.inputs), *map(value_of, kernel.sizes)]
    result = fields[0] if len(fields) == 1 else relax.TupleType(tuple(fields))
    variable = _call_tir(PrimFunc(kernel.op).with_attr(attrs or {}), operands, result, ())
    block_frame().last = variable
    return variable
