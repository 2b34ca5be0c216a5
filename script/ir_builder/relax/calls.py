"""Emits calls: of Relax functions, of PrimFuncs, and of kernels made from tensor expressions."""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from typing import Any

from xdsl.ir import Attribute, SSAValue

from xtir.dialects import relax
from xtir.dialects.support.errors import ScriptError, XtirError
from xtir.passes.manager.module import PrimFunc
from xtir.script import te
from xtir.script.ir_builder.base import listed
from xtir.script.ir_builder.relax.annotations import Tuple
from xtir.script.ir_builder.relax.expr import Expr, Var
from xtir.script.ir_builder.relax.frames import add, block_frame, function_frame, value_of
from xtir.script.ir_builder.sizes import from_size
from xtir.script.kernels import kernel_of, placeholder


def _fields(args: object) -> list[SSAValue]:
    if isinstance(args, Expr) and isinstance(args.ty, Tuple):
        args = list(args)
    return [value_of(item) for item in listed(args)]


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


def emit_te(func: Callable[..., Any], *args: object, **kwargs: Any) -> Var:
    """Call `func` with `te` placeholders for the tensors among its arguments, and emit a call of its result.

    `primfunc_name_hint` names the kernel, and `primfunc_attrs` gives it attributes.
    """
    frame = function_frame()
    inputs: dict[te.Tensor, SSAValue] = {}

    def translate(item: object) -> Any:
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
    kernel = kernel_of(name, list(inputs), results)
    values = list(inputs.values())
    fields = [relax.TensorType.of(map(frame.size, result.shape), result.type) for result in results]
    operands = [*(values[number] for number in kernel.inputs), *map(value_of, kernel.sizes)]
    result = fields[0] if len(fields) == 1 else relax.TupleType(tuple(fields))
    variable = _call_tir(PrimFunc(kernel.op).with_attr(attrs or {}), operands, result, ())
    block_frame().last = variable
    return variable
