"""`PrimFunc` and `IRModule`: immutable handles on xDSL ops, with TVM's interface."""

from __future__ import annotations

from collections.abc import Iterator, Mapping
from typing import Any

from xdsl.dialects.builtin import ModuleOp, StringAttr
from xdsl.dialects.func import FuncOp

from xtir.dialects import function, ir
from xtir.dialects.errors import XtirError, did_you_mean
from xtir.dialects.rewriting import clone

_RESERVED_ATTRIBUTES = ("sym_name", "function_type", "sym_visibility", "arg_attrs", "res_attrs")


def set_function_attribute(op: FuncOp, key: str, value: Any) -> None:
    if not isinstance(key, str) or key in _RESERVED_ATTRIBUTES:
        raise XtirError(f"{key!r} cannot be the name of a function attribute")
    op.attributes[key] = ir.to_attribute(value)


class PrimFunc:
    """A function of loops and blocks. `op` is its `func.func`, which is detached and must not be changed."""

    def __init__(self, op: FuncOp) -> None:
        self.op = op

    @property
    def name(self) -> str:
        return self.op.sym_name.data

    @property
    def attrs(self) -> dict[str, Any]:
        return function.attributes_of(self.op)

    @property
    def params(self) -> list[function.Parameter]:
        """The arguments of a call, each with its `name`, `dtype` and, for a buffer, `shape`."""
        return function.parameters(self.op)

    def with_attr(self, key: str | Mapping[str, Any], value: Any = None) -> PrimFunc:
        """A copy with one more attribute, or with all those of a dict."""
        op = clone(self.op)
        for name, item in ({key: value} if isinstance(key, str) else key).items():
            set_function_attribute(op, name, item)
        return PrimFunc(op)

    def without_attr(self, key: str) -> PrimFunc:
        op = clone(self.op)
        op.attributes.pop(key, None)
        return PrimFunc(op)

    def script(self) -> str:
        """The function as TVMScript."""
        from xtir.script.printer import print_function

        return print_function(self.op)

    def show(self) -> None:
        print(self.script())

    def __repr__(self) -> str:
        return self.script()


def _named(func: PrimFunc, name: str) -> PrimFunc:
    if not isinstance(func, PrimFunc) or not isinstance(name, str):
        raise XtirError(
            f"a module maps names to PrimFuncs, not {type(name).__name__} to {type(func).__name__}"
        )
    if func.name == name:
        return func
    op = clone(func.op)
    op.sym_name = StringAttr(name)
    return PrimFunc(op)


class IRModule:
    """Functions by name, and attributes."""

    def __init__(
        self, functions: Mapping[str, PrimFunc] | None = None, attrs: Mapping[str, Any] | None = None
    ) -> None:
        self.functions = {name: _named(func, name) for name, func in (functions or {}).items()}
        self.attrs = dict(attrs or {})

    @staticmethod
    def from_expr(func: IRModule | PrimFunc | ModuleOp | FuncOp) -> IRModule:
        """A module as it is, or one that holds a lone function as `main`."""
        if isinstance(func, IRModule):
            return func
        if isinstance(func, ModuleOp):
            return IRModule.from_op(func)
        if isinstance(func, FuncOp):
            func = _checked_copy(func)
        if not isinstance(func, PrimFunc):
            raise XtirError(f"expected an IRModule or a PrimFunc, not {type(func).__name__}")
        return IRModule({"main": func})

    @staticmethod
    def from_op(module: ModuleOp) -> IRModule:
        """Verified copies of the functions of an xDSL module."""
        info = [op for op in module.ops if isinstance(op, ir.InfoOp)]
        return IRModule(
            {op.sym_name.data: _checked_copy(op) for op in module.ops if isinstance(op, FuncOp)},
            {key: ir.from_attribute(value) for op in info for key, value in op.attributes.items()},
        )

    @property
    def op(self) -> ModuleOp:
        """A new xDSL module with copies of the functions, which the caller may change."""
        info = ir.InfoOp({key: ir.to_attribute(value) for key, value in self.attrs.items()})
        return ModuleOp([info, *(clone(func.op) for func in self.functions.values())])

    def __getitem__(self, name: str) -> PrimFunc:
        if name not in self.functions:
            raise KeyError(f"the module has no function {name!r}{did_you_mean(str(name), self.functions)}")
        return self.functions[name]

    def __setitem__(self, name: str, func: PrimFunc) -> None:
        self.functions[name] = _named(func, name)

    def __contains__(self, name: object) -> bool:
        return name in self.functions

    def __iter__(self) -> Iterator[str]:
        return iter(self.functions)

    def functions_items(self) -> list[tuple[str, PrimFunc]]:
        return list(self.functions.items())

    def with_attr(self, key: str, value: Any) -> IRModule:
        return IRModule(self.functions, {**self.attrs, key: value})

    def script(self) -> str:
        """The module as TVMScript."""
        from xtir.script.printer import print_module

        return print_module([func.op for func in self.functions.values()], self.attrs)

    def show(self) -> None:
        print(self.script())

    def __repr__(self) -> str:
        return self.script()


def _checked_copy(op: FuncOp) -> PrimFunc:
    function.verify_op(op)
    function.check_supported(op)
    return PrimFunc(clone(op))
