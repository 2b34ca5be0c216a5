"""Functions and `IRModule`: immutable handles on xDSL ops, with TVM's interface."""

from __future__ import annotations

import copy
from collections.abc import Iterable, Iterator, Mapping, Sequence
from typing import TYPE_CHECKING, Any, Generic, Protocol, Self, TypeVar

from xdsl.dialects.builtin import ArrayAttr, DictionaryAttr, ModuleOp, StringAttr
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
from xtir.dialects.support.names import fresh_name

if TYPE_CHECKING:
    from xtir.dialects import relax
    from xtir.dialects.signature.variants import Arguments, Inputs, Variant
    from xtir.script.ir_builder.relax.expr import Var
    from xtir.script.ir_builder.relax.nodes import SeqExpr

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
GLOBAL_SYMBOL = "global_symbol"
"""On a function: a name by which its compiled code is found."""
PARAMS = "params"
"""On a Relax function: the values of its last parameters."""


class GlobalVar(str):
    """The name of a function in a module. Calling it emits a call."""

    signature: Any
    """The function or its declaration; None where only the name is known."""

    def __new__(cls, name_hint: str, signature: BaseFunc | None = None) -> Self:
        name = super().__new__(cls, name_hint)
        name.signature = signature
        return name

    @property
    def name_hint(self) -> str:
        return str(self)

    def same_as(self, other: object) -> bool:
        return self == other

    def __reduce__(self) -> tuple[type[str], tuple[str]]:
        return str, (str(self),)

    def __call__(self, *arguments: object) -> Any:
        from xtir.script.ir_builder.base import emit_call

        return emit_call(self, arguments)


def _weights(values: Sequence[object]) -> object:
    """Tensors as an attribute, and anything else as it is."""
    from xtir.dialects import relax
    from xtir.dialects.support import dlpack

    if not all(map(dlpack.is_tensor, values)):
        return values
    return ArrayAttr([relax.ArrayAttr(relax.Array.copy_of(dlpack.values_of(value))) for value in values])


def set_function_attribute(op: Operation, key: str, value: object) -> None:
    if not isinstance(key, str) or key in _RESERVED_ATTRIBUTES:
        raise XtirError(f"{key!r} cannot be the name of a function attribute")
    if key == PARAMS and isinstance(value, list | tuple):
        value = _weights(value)
    op.attributes[key] = ir.to_attribute(value)


class VariantSource(Protocol):
    """Makes a function anew, for the calls that it cannot serve as it is."""

    inputs: Inputs

    def variant_for(
        self, arguments: Arguments, failed: Variant | None, asks_for_shapes: bool
    ) -> tuple[Variant, IRModule] | None:
        """One whose `main` fits the call better than that which `failed`, or else than the function."""


class BaseFunc(Generic[OpT]):
    """`op` is the function's xDSL op, which is detached and must not be changed."""

    variants: VariantSource | None = None
    """An importer may set it. What a pass makes of the function has none."""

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

    def with_attrs(self, attr_map: Mapping[str, object]) -> Self:
        return self.with_attr(attr_map)

    def same_as(self, other: object) -> bool:
        return isinstance(other, BaseFunc) and other.op is self.op

    def without_attr(self, key: str) -> Self:
        other = self._copy()
        other.op.attributes.pop(key, None)
        return other

    def script(self, **layout: object) -> str:
        """The function as TVMScript. TVM's options for its `layout` have no effect."""
        from xtir.script.printer import print_function

        return print_function(self.op)

    def show(self, style: str | None = None, black_format: bool | None = None, **layout: object) -> None:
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

    @property
    def body(self) -> Any:
        """A view of its statements: the root block, if it has blocks."""
        from xtir.script.nodes.statements import function_body

        return function_body(self.op)


class Function(BaseFunc["relax.FuncOp"]):
    """A Relax function. `callees` are those it calls that are in no module yet, such as `emit_te`'s."""

    def __init__(self, op: relax.FuncOp, callees: Mapping[str, BaseFunc] | None = None) -> None:
        super().__init__(op)
        self.callees = dict(callees or {})

    @property
    def params(self) -> list[Var]:
        from xtir.script.ir_builder.relax.nodes import variable_for

        return [variable_for(argument) for argument in self.op.args]

    @property
    def body(self) -> SeqExpr:
        from xtir.script.ir_builder.relax.nodes import sequence_for

        body: Any = sequence_for(self.op.body.block)
        body.callees = self.callees
        return body

    @property
    def attrs(self) -> dict[str, Any]:
        from xtir.dialects import relax
        from xtir.dialects.support.tensors import Tensor

        attrs = super().attrs
        weights = attrs.get(PARAMS)
        if isinstance(weights, list) and all(isinstance(weight, relax.ArrayAttr) for weight in weights):
            attrs[PARAMS] = [weight.data.require().view(Tensor) for weight in weights]
        return attrs

    @property
    def ret_ty(self) -> Any:
        from xtir.script.ir_builder.relax.annotations import annotation_of

        return annotation_of(self.op.result_type)

    @property
    def is_pure(self) -> bool:
        return self.op.impure is None

    def bind_params(self, binding_map: Mapping[Any, object]) -> Function:
        """With constants in the place of some parameters, which are given by name or as variables."""
        from xtir.script.ir_builder.relax.binding import bind_params

        return bind_params(self, binding_map)  # pyright: ignore[reportReturnType, reportArgumentType]

    def bind_symbolic_vars(self, binding_map: Mapping[Any, object]) -> Function:
        """With values in the place of some symbolic sizes."""
        from xtir.script.ir_builder.relax.binding import bind_sizes

        return bind_sizes(self, binding_map)  # pyright: ignore[reportReturnType, reportArgumentType]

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
    other.op.sym_name = StringAttr(str(name))
    return other


class IRModule:
    """Functions by name, attributes, and lists of global infos."""

    def __init__(
        self,
        functions: Mapping[str, BaseFunc] | None = None,
        attrs: Mapping[str, object] | None = None,
        global_infos: Mapping[str, Sequence[ir.GlobalInfo]] | None = None,
    ) -> None:
        given = dict(functions or {})
        self.functions: dict[Any, Any] = {GlobalVar(name): func for name, func in given.items()}
        """By their `GlobalVar`, which is a string."""
        self.aliases: dict[str, str] = {}
        """A lone function is found both as `main` and by its own name."""
        self.attrs: dict[str, Any] = dict(attrs or {})
        self.global_infos = {key: list(infos) for key, infos in (global_infos or {}).items()}
        for name, func in given.items():
            self[name] = func

    @staticmethod
    def from_expr(
        expr: IRModule | BaseFunc | Operation, functions: Mapping[str, BaseFunc] | None = None
    ) -> IRModule:
        """As `of`, but a lone function keeps its own name, and may stand beside other `functions`."""
        mod = IRModule.of(expr)
        if mod is expr or not mod.aliases:
            return mod.with_functions(functions) if functions else mod
        (name,) = mod.aliases
        renamed = {name if key == "main" else key: func for key, func in mod.functions.items()}
        mod = IRModule({**(functions or {}), **renamed})
        mod.aliases = {"main": name}
        return mod

    @staticmethod
    def of(func: IRModule | BaseFunc | Operation) -> IRModule:
        """A module as it is, or one that holds a lone function as `main`."""
        if isinstance(func, IRModule):
            return func
        if isinstance(func, ModuleOp):
            return IRModule.from_op(func)
        if isinstance(func, Operation) and is_function(func):
            func = _checked_copy(func)
        if not isinstance(func, BaseFunc):
            raise XtirError(f"expected an IRModule or a function, not {type(func).__name__}")
        mod = IRModule({"main": func})
        own_name = ir.from_attribute(func.op.attributes.get(GLOBAL_SYMBOL, func.op.sym_name))
        if isinstance(own_name, str) and own_name not in mod and not function.is_private(func.op):
            mod.aliases = {own_name: "main"}
        return mod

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

    def _key(self, name: str) -> str:
        if name not in self.functions and self.aliases.get(name) in self.functions:
            return self.aliases[name]
        return name

    def __getitem__(self, name: str) -> Any:
        if name not in self:
            raise KeyError(f"the module has no function {name!r}{did_you_mean(str(name), self.functions)}")
        return self.functions[self._key(name)]

    def __delitem__(self, name: str) -> None:
        del self.functions[self.get_global_var(name)]

    def __setitem__(self, name: str, func: BaseFunc) -> None:
        func = _named(func, self._key(name))
        name = GlobalVar(func.name)
        self.functions[name] = func
        if isinstance(func, Function) and func.callees:
            self.functions[name] = Function(self._adopt(clone(func.op), func.callees))

    def _adopt(self, caller: relax.FuncOp, callees: Mapping[str, BaseFunc]) -> relax.FuncOp:
        """Add `callees` under free names, and have `caller` use those."""
        names: dict[str, str] = {}
        for wanted, callee in callees.items():
            name = next((key for key, own in self.functions.items() if own is callee), None)
            if name is None:
                name = fresh_name(wanted, self)
                self[name] = callee
            names[wanted] = str(name)
        for call in find(caller, CallsSymbol):
            call.set_callee(names.get(call.callee.data, call.callee.data))
        return caller

    def __contains__(self, name: object) -> bool:
        return isinstance(name, str) and self._key(name) in self.functions

    def __iter__(self) -> Iterator[str]:
        return iter(self.functions)

    def functions_items(self) -> list[tuple[GlobalVar, Any]]:
        return list(self.functions.items())

    def get_global_var(self, name: str) -> GlobalVar:
        return GlobalVar(self._key(name), self[name])

    def get_global_vars(self) -> list[GlobalVar]:
        return [self.get_global_var(name) for name in self.functions]

    def update_func(self, var: str, func: BaseFunc) -> None:
        self[var] = func

    def update(self, other: IRModule | Mapping[str, BaseFunc]) -> None:
        """Add the functions of `other`, in the place of those that have their names."""
        functions = other.functions if isinstance(other, IRModule) else other
        for name, func in functions.items():
            self[name] = func

    def update_global_info(self, name: str, global_info: Sequence[ir.GlobalInfo]) -> None:
        self.global_infos[name] = list(global_info)

    def _like(self, functions: Mapping[str, BaseFunc], attrs: Mapping[str, object]) -> IRModule:
        mod = IRModule(functions, attrs, self.global_infos)
        mod.aliases = dict(self.aliases)
        return mod

    def clone(self) -> IRModule:
        """A copy that shares nothing that could be changed, not even its functions' ops."""
        functions = {name: func._copy() for name, func in self.functions.items()}
        return self._like(functions, copy.deepcopy(self.attrs))

    def with_functions(self, functions: Mapping[str, BaseFunc]) -> IRModule:
        """A copy in which these functions are added, or replace those of their names."""
        added = {self._key(name): func for name, func in functions.items()}
        return self._like({**self.functions, **added}, self.attrs)

    def with_attr(self, key: str, value: object) -> IRModule:
        return self.with_attrs({key: value})

    def with_attrs(self, attr_map: Mapping[str, object]) -> IRModule:
        return self._like(self.functions, {**self.attrs, **attr_map})

    def without_attr(self, attr_key: str) -> IRModule:
        return self._like(self.functions, {key: item for key, item in self.attrs.items() if key != attr_key})

    def get_attr(self, attr_key: str) -> Any:
        return self.attrs.get(attr_key)

    def script(self, **layout: object) -> str:
        """The module as TVMScript. TVM's options for its `layout` have no effect."""
        from xtir.script.printer import print_module

        return print_module([func.op for func in self.functions.values()], self.attrs, self.global_infos)

    def show(self, style: str | None = None, black_format: bool | None = None, **layout: object) -> None:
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
