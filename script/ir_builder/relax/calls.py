"""Emits calls: of Relax functions, of PrimFuncs, and of kernels made from tensor expressions."""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from typing import Any

from xdsl.ir import Attribute, SSAValue

from xtir.dialects import relax
from xtir.dialects.errors import ScriptError, XtirError
from xtir.dialects.relax import types
from xtir.dialects.relax.calls import bind_function
from xtir.script import te
from xtir.script.ir_builder.ir import GlobalVar, is_declaration
from xtir.script.ir_builder.relax.annotations import Tuple
from xtir.script.ir_builder.relax.expr import Expr, Var
from xtir.script.ir_builder.relax.frames import add, block_frame, function_frame, value_of
from xtir.script.ir_builder.sizes import from_size
from xtir.script.kernels import kernel_of, placeholder
from xtir.script.module import BaseFunc, Function


def _callee(target: Any) -> tuple[str, BaseFunc[Any]]:
    if isinstance(target, GlobalVar):
        return target.name_hint, target.signature
    if not isinstance(target, BaseFunc) or is_declaration(target):
        raise ScriptError(
            f"expected a function of the module, such as cls.kernel, found {type(target).__name__}"
        )
    return function_frame().adopt(target), target


def call(target: Any, *arguments: Any) -> Var:
    """Call a Relax function."""
    name, callee = _callee(target)
    if not isinstance(callee, Function):
        raise ScriptError(f"{name} is a PrimFunc; call it with R.call_tir")
    values = [value_of(argument) for argument in arguments]
    sizes = bind_function(callee.op, [value.type for value in values]).sizes
    return add(
        relax.CallOp.get(name, values, types.substitute(callee.op.result_type, sizes), not callee.is_pure)
    )


def _fields(args: Any) -> list[SSAValue]:
    several = isinstance(args, tuple | list) or isinstance(getattr(args, "ty", None), Tuple)
    return [value_of(item) for item in (args if several else [args])]


def _result(out_ty: Any) -> Attribute:
    listed = list(out_ty) if isinstance(out_ty, list | tuple) else [out_ty]
    if (
        out_ty is None
        or (type := function_frame().resolve(listed[0] if len(listed) == 1 else Tuple(listed))) is None
    ):
        raise ScriptError("out_ty must give the shape and the dtype of each result")
    return type


def _call_tir(gvar: Any, values: Sequence[SSAValue], type: Attribute, inplace: Sequence[int]) -> Var:
    name, callee = _callee(gvar)
    op = relax.CallTIROp.get(name, values, type, inplace)
    try:
        op.check()
        op.bind(callee.op)
    except XtirError:
        op.drop_all_references()
        raise
    return add(op)


def _scalars(tir_vars: Any) -> list[SSAValue]:
    sizes = [] if tir_vars is None else tir_vars.ty.values if isinstance(tir_vars, Expr) else tir_vars
    return [value_of(size) for size in sizes]


def call_tir(gvar: Any, args: Any, out_ty: Any = None, tir_vars: Any = None, *, out_sinfo: Any = None) -> Var:
    """Run a PrimFunc on tensors and sizes. Its last buffers are the results, of the types in `out_ty`."""
    return _call_tir(gvar, _fields(args) + _scalars(tir_vars), _result(out_ty or out_sinfo), ())


def call_tir_inplace(
    gvar: Any, args: Any, inplace_indices: int | Sequence[int], out_ty: Any = None, tir_vars: Any = None, *,
    out_sinfo: Any = None,
) -> Var:  # fmt: skip
    """As `call_tir`, but each result is the argument that its index names, updated; or new, for -1."""
    indices = list(inplace_indices) if isinstance(inplace_indices, list | tuple) else [inplace_indices]
    if not indices or not all(isinstance(index, int) and abs(index) < 1 << 32 for index in indices):
        raise ScriptError("inplace_indices must be the number of an argument, or a list of those")
    return _call_tir(gvar, _fields(args) + _scalars(tir_vars), _result(out_ty or out_sinfo), indices)  # pyright: ignore[reportArgumentType]


def emit_te(func: Callable[..., Any], *args: Any, **kwargs: Any) -> Var:
    """Call `func` with `te` placeholders for the tensors among its arguments, and emit a call of its result.

    `primfunc_name_hint` names the kernel, and `primfunc_attrs` gives it attributes.
    """
    frame, inputs = function_frame(), dict[te.Tensor, SSAValue]()

    def translate(item: Any) -> Any:
        if isinstance(item, list | tuple):
            return type(item)(map(translate, item))
        if isinstance(item, Mapping):
            return {key: translate(value) for key, value in item.items()}
        if not isinstance(item, Expr):
            return item
        match (value := value_of(item)).type:
            case relax.TensorType() as tensor:
                inputs[made := placeholder(tensor, getattr(item, "name_hint", "") or f"x{len(inputs)}")] = (
                    value
                )
                return made
            case relax.TupleType():
                return translate(list(item))
            case relax.SizeType() as size:
                return from_size(size.data)
        return list(item.ty.values)

    name, attrs = kwargs.pop("primfunc_name_hint", None), kwargs.pop("primfunc_attrs", None)
    found = func(*translate(args), **translate(kwargs))
    results = list(found) if isinstance(found, list | tuple) else [found]
    if not results or not all(isinstance(result, te.Tensor) for result in results):
        raise ScriptError("the function given to emit_te must return one or more te tensors")
    name = name or getattr(func, "__name__", "compute").strip("<>").replace("lambda", "compute")
    kernel, values = kernel_of(name, list(inputs), results), list(inputs.values())
    fields = [relax.TensorType.of(map(frame.size, result.shape), result.type) for result in results]
    operands = [*(values[number] for number in kernel.inputs), *map(value_of, kernel.sizes)]
    result = fields[0] if len(fields) == 1 else relax.TupleType(tuple(fields))
    block_frame().last = variable = _call_tir(kernel.func.with_attr(attrs or {}), operands, result, ())
    return variable
