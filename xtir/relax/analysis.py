"""Questions about Relax functions and expressions."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

from xtir.dialects.kernels.function import verify_op
from xtir.dialects.support.errors import XtirError
from xtir.passes.manager.module import BaseFunc, Function, GlobalVar, IRModule
from xtir.relax.expr_functor import PyExprVisitor
from xtir.script.ir_builder.relax import nodes
from xtir.script.ir_builder.relax.expr import Var
from xtir.script.ir_builder.relax.rebuilding import without_unused

__all__ = [
    "all_global_vars", "all_vars", "bound_vars", "free_vars", "get_var2val", "name_to_binding",
    "post_order_visit", "remove_all_unused", "udchain", "well_formed",
]  # fmt: skip


class _Collector(PyExprVisitor):
    def __init__(self, expr: Any) -> None:
        self.expressions: list[Any] = []
        self.defined: list[Var] = []
        self.bindings: list[nodes.Binding] = []
        self.visit_expr(expr)

    def visit_expr(self, expr: Any) -> None:
        super().visit_expr(expr)
        self.expressions.append(expr)

    def visit_var_def(self, var: Var) -> None:
        self.defined.append(var)

    def visit_binding(self, binding: nodes.Binding) -> None:
        super().visit_binding(binding)
        self.bindings.append(binding)

    def used(self, kind: type) -> list[Any]:
        return list(dict.fromkeys(expr for expr in self.expressions if isinstance(expr, kind)))


def post_order_visit(expr: Any, fvisit: Callable[[Any], object]) -> None:
    """Call `fvisit` on each expression, after its parts."""
    for part in _Collector(expr).expressions:
        fvisit(part)


def bound_vars(expr: Any) -> list[Var]:
    return _Collector(expr).defined


def free_vars(expr: Any) -> list[Var]:
    found = _Collector(expr)
    defined = set(found.defined)
    return [variable for variable in found.used(Var) if variable not in defined]


def all_vars(expr: Any) -> list[Var]:
    found = _Collector(expr)
    return list(dict.fromkeys([*found.defined, *found.used(Var)]))


def all_global_vars(expr: Any) -> list[GlobalVar]:
    return _Collector(expr).used(GlobalVar)


def get_var2val(func: Function) -> dict[Var, Any]:
    """What each variable is bound to."""
    return {binding.var: binding.value for binding in _Collector(func).bindings}


def name_to_binding(func: Function) -> dict[str, list[nodes.Binding]]:
    found: dict[str, list[nodes.Binding]] = {}
    for binding in _Collector(func).bindings:
        found.setdefault(binding.var.name_hint, []).append(binding)
    return found


def udchain(dfb: nodes.BindingBlock) -> dict[Var, list[Var]]:
    """For each variable of a block or in use there, the variables whose values use it."""
    users: dict[Var, list[Var]] = {}
    for binding in dfb.bindings:
        for variable in free_vars(binding.value):
            users.setdefault(variable, []).append(binding.var)
        users.setdefault(binding.var, [])
    return users


def remove_all_unused(func: Function) -> Function:
    return without_unused(func)


def well_formed(obj: IRModule | BaseFunc, check_ty: bool = True) -> bool:
    """Whether it verifies, with its calls. Types are always checked."""
    try:
        verify_op(IRModule.of(obj).op)
    except XtirError:
        return False
    return True
