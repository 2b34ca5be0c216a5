"""Builds Relax functions: `from xtir.script.ir_builder import relax as R`."""

from typing import Any as _Any

from xtir.dialects.support.errors import did_you_mean as _did_you_mean
from xtir.script.ir_builder.ir import meta_var as _meta_var
from xtir.script.ir_builder.relax import algorithms as _algorithms
from xtir.script.ir_builder.relax import annotations as _annotations
from xtir.script.ir_builder.relax import calls as _calls
from xtir.script.ir_builder.relax import loops as _loops
from xtir.script.ir_builder.relax import nodes as _nodes
from xtir.script.ir_builder.relax import operators as _operators
from xtir.script.ir_builder.relax import recurrent as _recurrent
from xtir.script.ir_builder.relax import rewriting as _rewriting
from xtir.script.ir_builder.relax import statements as _statements

_STATEMENTS = (
    "function arg func_name func_attr func_ret_type func_ret_value dataflow output emit emit_match_cast "
    "emit_var_binding If Then Else"
)
_NAMES: dict[str, _Any] = {
    **_operators.NAMES,
    **{name: getattr(_statements, name) for name in _STATEMENTS.split()},
    **{name: getattr(_annotations, name) for name in ("Tensor", "DTensor", "Shape", "Tuple", "Prim")},
    **dict.fromkeys(("Any", "Object"), _annotations.Annotation),
    **dict.fromkeys(("emit_with_type", "emit_with_ty"), _operators.emit_with_type),
    **dict.fromkeys(("func_ret_ty", "func_ret_struct_info"), _statements.func_ret_type),
    **dict.fromkeys(("str", "dtype"), str),
    "match_cast": _statements.emit_match_cast,
    "device_mesh": _operators.NAMES["dist"].device_mesh,
    "ExternFunc": _nodes.ExternFunc,
    **_recurrent.NAMES,
    **_algorithms.NAMES,
    "loop": _loops.loop,
    "step": _loops.step,
    "emit_te": _calls.emit_te,
    "rewriter": _rewriting.rewriter,
    "meta_var": _meta_var,
}
__all__ = sorted(_NAMES)  # pyright: ignore[reportUnsupportedDunderAll]


def __getattr__(name: str) -> _Any:
    if name not in _NAMES:
        raise AttributeError(f"R.{name} does not exist{_did_you_mean(name, _NAMES)}")
    return _NAMES[name]
