"""TVM's `BlockBuilder`, on the frames of the IR builder."""

from __future__ import annotations

from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from typing import Any

from xtir.dialects.support.errors import ScriptError
from xtir.dialects.support.names import fresh_name
from xtir.dialects.support.settings import Setting
from xtir.passes.manager.module import BaseFunc, GlobalVar, IRModule
from xtir.script.equality import structural_equal
from xtir.script.ir_builder import IRBuilder
from xtir.script.ir_builder.base import listed
from xtir.script.ir_builder.relax import calls, nodes, statements
from xtir.script.ir_builder.relax.expr import Var
from xtir.script.ir_builder.relax.frames import (
    DataflowFrame,
    block_frame,
    function_frame,
    is_building,
    value_of,
)

_BUILDING: Setting[BlockBuilder] = Setting()


class BlockBuilder:
    """Builds a module, one `with bb.function(...)` at a time."""

    def __init__(self, mod: IRModule | None = None) -> None:
        self.module = (mod or IRModule()).with_functions({})
        self._given_names: set[str] = set()

    @staticmethod
    def current() -> BlockBuilder | None:
        """The one whose `function` is open."""
        return _BUILDING.innermost()

    @contextmanager
    def function(
        self,
        name: str,
        params: Var | Sequence[Var] | None = None,
        attrs: Mapping[str, object] | None = None,
        pure: bool = True,
        private: bool = False,
    ) -> Iterator[None]:
        """Without `params`, `emit_func_output` gives them."""
        with _BUILDING.entered(self), IRBuilder() as builder, statements.function(pure, private) as frame:
            statements.func_name(name)
            statements.func_attr(attrs or {})
            frame.module = self.module
            frame.finds_parameters = params is None
            for parameter in _parameters(params):
                frame.add_parameter(parameter)
            yield
        self.module[name] = builder.get()

    dataflow = staticmethod(statements.dataflow)
    call_te = staticmethod(calls.emit_te)

    def emit(self, expr: object, name_hint: str = "") -> Var:
        if isinstance(expr, Var) and expr.value is None and expr.ty is None:
            return expr  # an op that has only an effect
        variable = statements.emit(expr)
        return IRBuilder.name(name_hint, variable) if name_hint else variable

    def emit_te(self, func: Any, *args: object, **kwargs: Any) -> Var:
        name_hint = kwargs.pop("name_hint", "")
        return self.emit(calls.emit_te(func, *args, **kwargs), name_hint)

    def match_cast(self, value: object, ty: object, name_hint: str = "") -> Var:
        return self.emit(statements.emit_match_cast(value, ty), name_hint)

    def emit_output(self, output: object, name_hint: str = "") -> Var:
        variable = self.emit(output, name_hint)
        statements.output(variable)
        return variable

    def emit_normalized(self, binding: nodes.Binding) -> None:
        nodes.emit_binding(binding)

    def emit_func_output(self, output: object, params: Var | Sequence[Var] | None = None) -> GlobalVar:
        frame = function_frame()
        if frame.finds_parameters:
            result = Var.of(value_of(output))
            frame.set_parameters(_parameters(params))
            output = result
        elif params is not None:
            raise ScriptError("the parameters are given to bb.function or to emit_func_output, not to both")
        statements.func_ret_value(output)
        return GlobalVar(frame.name)

    def normalize(self, expr: Any) -> Any:
        """The expression, with its type checked and known."""
        if isinstance(expr, nodes.Call | nodes.TupleGetItem | nodes.If) and is_building():
            value_of(expr)
        return expr

    def lookup_binding(self, var: Var) -> Any:
        """What a variable is bound to; None for a parameter."""
        if not isinstance(var, Var):
            raise ScriptError(f"lookup_binding takes a variable, not {type(var).__name__}")
        if is_building() and var.value is not None:
            var = Var.of(function_frame().remap.get(var.value, var.value))
        return nodes.binding_of(var)

    def current_block_is_dataflow(self) -> bool:
        return is_building() and isinstance(block_frame(), DataflowFrame)

    def get_unique_name(self, name_prefix: str) -> str:
        name = fresh_name(name_prefix, {*self._given_names, *self.module})
        self._given_names.add(name)
        return name

    def add_func(self, func: BaseFunc, func_name: str) -> GlobalVar:
        """Under a free name, unless the same function has that name already."""
        if func_name in self.module and structural_equal(self.module[func_name], func):
            return self.module.get_global_var(func_name)
        name = fresh_name(func_name, self.module)
        self.module[name] = func
        return self.module.get_global_var(name)

    def update_func(self, gv: str, updated_func: BaseFunc) -> None:
        self.module[gv] = updated_func

    def get(self) -> IRModule:
        return self.module.with_functions({})

    finalize = get


def _parameters(params: Var | Sequence[Var] | None) -> list[Var]:
    variables = [] if params is None else listed(params)
    for variable in variables:
        if not isinstance(variable, Var) or variable.ty is None:
            raise ScriptError(f"a parameter is a relax.Var with a type, not {variable!r}")
    return variables
