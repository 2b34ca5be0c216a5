"""TVM's `BlockBuilder`, on the frames of the IR builder."""

from __future__ import annotations

from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager

from xtir.dialects.support.names import fresh_name
from xtir.passes.manager.module import BaseFunc, IRModule
from xtir.script.ir_builder import IRBuilder
from xtir.script.ir_builder.ir import GlobalVar
from xtir.script.ir_builder.relax import calls, statements
from xtir.script.ir_builder.relax.expr import Var


class BlockBuilder:
    """Builds a module, one `with bb.function(...)` at a time."""

    def __init__(self, mod: IRModule | None = None) -> None:
        self._module = (mod or IRModule()).with_functions({})

    @contextmanager
    def function(
        self,
        name: str,
        params: Var | Sequence[Var] = (),
        attrs: Mapping[str, object] | None = None,
        pure: bool = True,
        private: bool = False,
    ) -> Iterator[None]:
        if isinstance(params, Var):
            params = [params]
        with IRBuilder() as builder, statements.function(pure, private) as frame:
            statements.func_name(name)
            statements.func_attr(attrs or {})
            for parameter in params:
                frame.add_parameter(parameter)
            yield
        self._module[name] = builder.get()

    dataflow = staticmethod(statements.dataflow)
    match_cast = staticmethod(statements.emit_match_cast)
    emit_te = call_te = staticmethod(calls.emit_te)
    emit_func_output = staticmethod(statements.func_ret_value)

    def emit(self, expr: object, name_hint: str = "") -> Var:
        variable = statements.emit(expr)
        if name_hint:
            return IRBuilder.name(name_hint, variable)
        return variable

    def emit_output(self, output: object, name_hint: str = "") -> Var:
        variable = self.emit(output, name_hint)
        statements.output(variable)
        return variable

    def add_func(self, func: BaseFunc, func_name: str) -> GlobalVar:
        name = fresh_name(func_name, self._module)
        self._module[name] = func
        return GlobalVar(name, func)

    def get(self) -> IRModule:
        return self._module.with_functions({})

    finalize = get
