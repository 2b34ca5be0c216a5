"""The operators of `nn.op` that call the user's own code: tensor expressions, PrimFuncs and Python."""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from functools import lru_cache
from typing import Any

from xdsl.dialects.builtin import StringAttr

from xtir.dialects.support.errors import ScriptError
from xtir.dialects.support.global_functions import DEBUG
from xtir.passes.manager.module import GLOBAL_SYMBOL, PrimFunc
from xtir.relax.frontend.nn.effects import DEBUGGING
from xtir.relax.frontend.nn.tensor import Tensor, at_caller, callers_position, unwrap, wrap_nested
from xtir.script import te_operators as _te_operators  # noqa: F401  # gives te tensors their arithmetic
from xtir.script.ir_builder.base import listed
from xtir.script.ir_builder.relax import calls


def _types(out: Tensor | Sequence[Tensor]) -> list[Any]:
    if not all(isinstance(item, Tensor) for item in listed(out)):
        raise ScriptError("out is a Tensor.placeholder, or a list of those")
    return [item._expr.ty for item in listed(out)]


@at_caller()
def tensor_expr_op(
    tensor_expr_func: Callable[..., Any],
    name_hint: str,
    args: Sequence[Any],
    *,
    attrs: Mapping[str, object] | None = None,
) -> Any:
    """The result of a function on `te` tensors. `args` may have sizes and Python values too."""
    made = calls.emit_te(tensor_expr_func, *unwrap(args), primfunc_name_hint=name_hint, primfunc_attrs=attrs)
    return wrap_nested(made, name_hint)


@lru_cache(maxsize=256)
def _private(func: PrimFunc, name: str) -> PrimFunc:
    """It is kept, so that all the layers that call a function share one kernel."""
    if not isinstance(func, PrimFunc):
        raise ScriptError(f"expected a @T.prim_func, found {type(func).__name__}")
    kernel = func.without_attr(GLOBAL_SYMBOL)
    kernel.op.sym_name = StringAttr(name)
    kernel.op.sym_visibility = StringAttr("private")
    return kernel


@at_caller()
def tensor_ir_op(func: PrimFunc, name_hint: str, args: Any, out: Tensor | Sequence[Tensor]) -> Any:
    """The results of a PrimFunc, whose last buffers are like `out`. Sizes among `args` go to its scalars."""
    return wrap_nested(
        calls.call_tir(_private(func, name_hint), unwrap(listed(args)), _types(out)), name_hint
    )


@at_caller()
def tensor_ir_inplace_op(
    func: PrimFunc,
    name_hint: str,
    args: Any,
    inplace_indices: int | Sequence[int],
    out: Tensor | Sequence[Tensor],
) -> Any:
    """As `tensor_ir_op`, but each result is the argument that its index names, updated; or new, for -1."""
    kernel = _private(func, name_hint)
    made = calls.call_tir_inplace(kernel, unwrap(listed(args)), inplace_indices, _types(out))
    return wrap_nested(made, name_hint)


@at_caller()
def extern(name: str, args: Sequence[Any], out: Tensor | Sequence[Tensor]) -> Any:
    """The results of a function of `register_global_func`, which fills its last arguments."""
    return wrap_nested(calls.call_dps_packed(name, unwrap(args), _types(out)), name)


@at_caller()
def debug_func(name: str, *args: Any, _line_info: str | None = None) -> None:
    """Call a registered function with the position of this call, and then `args`, when the model runs."""
    io = DEBUGGING.innermost()
    if io is None:
        raise ScriptError('this needs debug=True in export_tvm or jit, and an effect_mode other than "none"')
    caller = callers_position()
    position = _line_info or f"{caller.source_name}:{caller.line}"
    io.state = calls.call_pure_packed(DEBUG, io.state, name, position, *unwrap(args), ty_args=io.state.ty)


def print_(tensor: Tensor) -> None:
    debug_func("vm.builtin.debug_print", tensor)
