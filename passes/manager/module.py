"""Functions and `IRModule`: immutable handles on xDSL ops, with TVM's interface."""

from __future__ import annotations

import copy
from collections.abc import Iterable, Iterator, Mapping, Sequence
from typing import TYPE_CHECKING, Any, Generic, Self, TypeVar

from xdsl.dialects.builtin import DictionaryAttr, ModuleOp, StringAttr
from xdsl.dialects.func import FuncOp
from xdsl.ir import Operation
from xdsl.rewriter import InsertPoint, Rewriter

from xtir.dialects import ir
from xtir.dialects.core import edits
from xtir.dialects.core.traits import CallsSymbol
from xtir.dialects.kernels import function
from xtir.dialects.kernels.rewriting import clone, find
from xtir.dialects.support import highlighting
from xtir.dialects.support.errors import XtirError, did_you_mean
from xtir.dialects.support.names import fresh_name, name_of

if TYPE_CHECKING:
    from xtir.dialects import relax
    from xtir.script.ir_builder.relax.expr import Var

OpT = TypeVar("OpT", bound="FuncOp | relax.FuncOp")
_RESERVED_ATTRIBUTES = (
    "sym_name",
    "function_type",
    "sym_visibility",
    "arg_attrs",
    "res_attrs",
    function.PLAN,
)
RELAX_FUNCTION = "relax.func"
"""The dialect is imported only by programs that use it."""


def set_function_attribute(op: Operation, key: str, value: object) -> None:
    if not isinstance(key, str) or key in _RESERVED_ATTRIBUTES:
        raise XtirError(f"{key!r} cannot be the name of a function attribute")
    op.attributes[key] = ir.to_attribute(value)


class BaseFunc(Generic[OpT]):
    """`op` is the function's xDSL op, which is detached and must not be changed."""

    def __init__(self, op: OpT) -> None:
        self.op = op

    @property
    def name(self) -> str:
        return self.op.sym_name.data

    @property
    def attrs(self) -> dict[str, Any]:
        return function.attributes_of(self.op)

    def _copy(self) -> Self:
        other = copy.copy(self)
        other.op = clone(self.op)
        return other

    def with_attr(self, key: str | Mapping[str, object], value: object = None) -> Self:
        """A copy with one more attribute, or with all those of a dict."""
        if isinstance(key, str):
            key = {key: value}
        other = self._copy()
        for name, item in key.items():
            set_function_attribute(other.op, name, item)
        return other

    def without_attr(self, key: str) -> Self:
        other = self._copy()
        other.op.attributes.pop(key, None)
        return other

    def script(self) -> str:
        """The function as TVMScript."""
        from xtir.script.printer import print_function

        return print_function(self.op)

    def show(self, style: str | None = None, black_format: bool = False) -> None:
        """Print it, in colour on a terminal or in a notebook. `style` is "light", "dark" or "ansi"."""
        highlighting.show(repr(self), style)

    def __repr__(self) -> str:
        return self.script()


class PrimFunc(BaseFunc[FuncOp]):
    """A function of loops and blocks."""

    @property
    def params(self) -> list[function.Parameter]:
        """The arguments of a call, each with its `name`, `dtype` and, for a buffer, `shape`."""
        return function.parameters(self.op)


class Function(BaseFunc["relax.FuncOp"]):
    """A Relax function. `callees` are those it calls that are in no module yet, such as `emit_te`'s."""

    def __init__(self, op: relax.FuncOp, callees: Mapping[str, BaseFunc] | None = None) -> None:
        super().__init__(op)
        self.callees = dict(callees or {})

    @property
    def params(self) -> list[Var]:
        from xtir.script.ir_builder.relax.expr import Var

        return [Var.of(argument, name_of(argument)) for argument in self.op.args]

    @property
    def ret_ty(self) -> Any:
        from xtir.script.ir_builder.relax.annotations import annotation_of

        return annotation_of(self.op.result_type)

    @property
    def is_pure(self) -> bool:
        return self.op.impure is None

    def __call__(self, *arguments: object) -> Var:
        """Call it from the function that is being built."""
        from xtir.script.ir_builder.base import emit_call

        return emit_call(self, arguments)


class HostPlan(BaseFunc[FuncOp]):
    """A Relax function that has been lowered to allocations and launches. Its text is MLIR."""

    def __repr__(self) -> str:
        return str(self.op)


def wrap(op: Any) -> BaseFunc:
    """The handle for a detached function."""
    if op.name == RELAX_FUNCTION:
        return Function(op)
    if function.is_primitive(op):
        return PrimFunc(op)
    return HostPlan(op)


def renew_defs(func: PrimFunc) -> PrimFunc:
    """A copy of a function that shares no variable and no buffer with it."""
    return func._copy()


def is_function(op: Operation) -> bool:
    return isinstance(op, FuncOp) or op.name == RELAX_FUNCTION


def _functions_in(module: ModuleOp, skip_foreign: bool) -> list[Operation]:
    """A foreign function is one that is written in other dialects."""
    found = [op for op in module.ops if is_function(op)]
    if skip_foreign:
        return [op for op in found if not function.is_primitive(op) or function.is_kernel(op)]
    return found


def _named(func: object, name: str) -> BaseFunc:
    if not isinstance(func, BaseFunc) or not isinstance(name, str):
        raise XtirError(
            f"a module maps names to functions, not {type(name).__name__} to {type(func).__name__}"
        )
    if func.name == name:
        return func
    other = func._copy()
    other.op.sym_name = StringAttr(name)
    return other


class IRModule:
    """Functions by name, attributes, and lists of global infos."""

    def __init__(
        self,
        functions: Mapping[str, BaseFunc] | None = None,
        attrs: Mapping[str, object] | None = None,
        global_infos: Mapping[str, Sequence[ir.GlobalInfo]] | None = None,
    ) -> None:
        self.functions: dict[str, Any] = dict(functions or {})
        self.attrs: dict[str, Any] = dict(attrs or {})
        self.global_infos = {key: list(infos) for key, infos in (global_infos or {}).items()}
        for name, func in self.functions_items():
            self[name] = func

    @staticmethod
    def from_expr(func: IRModule | BaseFunc | Operation) -> IRModule:
        """A module as it is, or one that holds a lone function as `main`."""
        if isinstance(func, IRModule):
            return func
        if isinstance(func, ModuleOp):
            return IRModule.from_op(func)
        if isinstance(func, Operation) and is_function(func):
            func = _checked_copy(func)
        if not isinstance(func, BaseFunc):
            raise XtirError(f"expected an IRModule or a function, not {type(func).__name__}")
        return IRModule({"main": func})

    @staticmethod
    def from_op(module: ModuleOp, *, skip_foreign: bool = False) -> IRModule:
        """Verified copies of an xDSL module's functions. One in other dialects is refused, or skipped."""
        functions = [_checked_copy(op) for op in _functions_in(module, skip_foreign)]
        return IRModule._with_info_of(module, functions)

    @staticmethod
    def snapshot_of(module: ModuleOp) -> IRModule:
        """Unverified copies of the functions that xtir's passes work on."""
        functions = [wrap(clone(op)) for op in _functions_in(module, skip_foreign=True)]
        return IRModule._with_info_of(module, functions)

    @staticmethod
    def taken_from(module: ModuleOp, *, skip_foreign: bool = False) -> IRModule:
        """The functions themselves, which leave the xDSL module unverified."""
        ops = _functions_in(module, skip_foreign)
        for op in ops:
            edits.detach(op)
        return IRModule._with_info_of(module, [wrap(op) for op in ops])

    @staticmethod
    def _with_info_of(module: ModuleOp, functions: Iterable[BaseFunc]) -> IRModule:
        mod = IRModule({func.name: func for func in functions})
        for op in module.ops:
            if isinstance(op, ir.InfoOp):
                mod.attrs |= {key: ir.from_attribute(value) for key, value in op.attributes.items()}
                if op.global_infos:
                    mod.global_infos |= ir.from_attribute(op.global_infos)
        return mod

    def _info(self) -> ir.InfoOp:
        info = ir.InfoOp({key: ir.to_attribute(value) for key, value in self.attrs.items()})
        if self.global_infos:
            infos = {key: ir.to_attribute(value) for key, value in self.global_infos.items()}
            info.global_infos = DictionaryAttr(infos)
        return info

    @property
    def op(self) -> ModuleOp:
        """A new xDSL module with copies of the functions, which the caller may change."""
        return ModuleOp([self._info(), *(clone(func.op) for func in self.functions.values())])

    def copy_into(self, module: ModuleOp) -> None:
        """Put copies of the functions first in an xDSL module, and replace its attributes and infos."""
        ops: list[Operation] = [clone(func.op) for func in self.functions.values()]
        old_infos = [op for op in module.ops if isinstance(op, ir.InfoOp)]
        if old_infos or self.attrs or self.global_infos:
            ops.insert(0, self._info())
        for op in old_infos:
            edits.erase(op)
        Rewriter.insert_op(ops, InsertPoint.at_start(module.body.block))
        for op in ops:
            edits.notify_inserted(op)

    @property
    def has_graphs(self) -> bool:
        """Whether any function is a Relax function or its plan."""
        return not all(isinstance(func, PrimFunc) for func in self.functions.values())

    @property
    def prim_funcs(self) -> dict[str, PrimFunc]:
        return {name: func for name, func in self.functions.items() if isinstance(func, PrimFunc)}

    def __getitem__(self, name: str) -> Any:
        if name not in self.functions:
            raise KeyError(f"the module has no function {name!r}{did_you_mean(str(name), self.functions)}")
        return self.functions[name]

    def __setitem__(self, name: str, func: BaseFunc) -> None:
        func = _named(func, name)
        self.functions[name] = func
        if isinstance(func, Function) and func.callees:
            self.functions[name] = Function(self._adopt(clone(func.op), func.callees))

    def _adopt(self, caller: relax.FuncOp, callees: Mapping[str, BaseFunc]) -> relax.FuncOp:
        """Add `callees` under free names, and have `caller` use those."""
        names: dict[str, str] = {}
        for wanted, callee in callees.items():
            name = next((key for key, own in self.functions.items() if own is callee), None)
            if name is None:
                name = fresh_name(wanted, self.functions)
                self[name] = callee
            names[wanted] = name
        for call in find(caller, CallsSymbol):
            call.set_callee(names.get(call.callee.data, call.callee.data))
        return caller

    def __contains__(self, name: object) -> bool:
        return name in self.functions

    def __iter__(self) -> Iterator[str]:
        return iter(self.functions)

    def functions_items(self) -> list[tuple[str, Any]]:
        return list(self.functions.items())

    def clone(self) -> IRModule:
        """A copy that shares nothing that could be changed, not even its functions' ops."""
        functions = {name: func._copy() for name, func in self.functions.items()}
        return IRModule(functions, copy.deepcopy(self.attrs), self.global_infos)

    def with_functions(self, functions: Mapping[str, BaseFunc]) -> IRModule:
        """A copy in which these functions are added, or replace those of their names."""
        return IRModule({**self.functions, **functions}, self.attrs, self.global_infos)

    def with_attr(self, key: str, value: object) -> IRModule:
        return IRModule(self.functions, {**self.attrs, key: value}, self.global_infos)

    def script(self) -> str:
        """The module as TVMScript."""
        from xtir.script.printer import print_module

        return print_module([func.op for func in self.functions.values()], self.attrs, self.global_infos)

    def show(self, style: str | None = None, black_format: bool = False) -> None:
        """Print it, in colour on a terminal or in a notebook. `style` is "light", "dark" or "ansi"."""
        highlighting.show(repr(self), style)

    def __repr__(self) -> str:
        if any(isinstance(func, HostPlan) for func in self.functions.values()):
            return str(self.op)
        return self.script()


def _checked_copy(op: Any) -> BaseFunc:
    function.verify_op(op)
    if function.is_primitive(op):
        function.check_supported(op)
    elif isinstance(op, FuncOp):
        from xtir.dialects.plan import check_plan

        check_plan(op)
    return wrap(clone(op))
