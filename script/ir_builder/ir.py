"""Builds modules: their attributes, global infos and declarations."""

from __future__ import annotations

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

from xdsl.dialects.builtin import DictionaryAttr

from xtir.dialects.ir import GlobalInfo, to_attribute
from xtir.dialects.support.errors import ScriptError
from xtir.dialects.support.target import Target
from xtir.passes.manager.module import BaseFunc, Function, GlobalVar, IRModule
from xtir.script.ir_builder.attributes import plain
from xtir.script.ir_builder.base import IRBuilder, IRBuilderFrame, active_builders

__all__ = [
    "Range", "decl_function", "def_function", "dummy_global_info", "ir_module", "lookup_name",
    "lookup_vdevice", "meta_var", "module_attrs", "module_get_attr", "module_global_infos", "module_set_attr",
    "vdevice",
]  # fmt: skip


def is_declaration(func: BaseFunc) -> bool:
    """Whether it is a Relax function with a return type and no result."""
    return isinstance(func, Function) and getattr(func.op.body.block.last_op, "name", "") != "relax.return"


class IRModuleFrame(IRBuilderFrame):
    def __init__(self) -> None:
        super().__init__()
        self.functions: dict[str, BaseFunc] = {}
        self.global_vars: dict[str, GlobalVar] = {}
        self.attrs: dict[str, Any] = {}
        self.global_infos: dict[str, list[GlobalInfo]] = {}

    def open(self, builder: IRBuilder) -> IRModuleFrame:
        if builder.frames:
            raise ScriptError("a module cannot be built inside a function or another module")
        return self

    def define(self, name: str, func: BaseFunc) -> None:
        if name in self.functions:
            raise ScriptError(f"the module already has a function {name}", func.op)
        if is_declaration(func):
            raise ScriptError(f"{name} has no result; give it one with R.func_ret_value", func.op)
        self.functions[name] = func
        self.global_vars.setdefault(name, GlobalVar(name, func))

    def close(self, builder: IRBuilder) -> None:
        for name in self.global_vars:
            if name not in self.functions:
                raise ScriptError(f"{name} is declared, but never defined; use I.def_function")
        module = IRModule(self.functions, self.attrs, self.global_infos)
        builder.result = module
        if module.has_graphs:
            from xtir.dialects.relax.calls import check_calls

            check_calls({name: func.op for name, func in module.functions_items()})


def ir_module() -> IRModuleFrame:
    """A frame that collects the functions built inside it."""
    return IRModuleFrame()


def enclosing_module() -> IRModuleFrame | None:
    """A function may be built apart, in a builder of its own, and still see the module."""
    for builder in reversed(active_builders()):
        frame = builder.find(IRModuleFrame)
        if frame is not None:
            return frame
    return None


def _module(what: str) -> IRModuleFrame:
    if (frame := enclosing_module()) is None:
        raise ScriptError(f"I.{what} must be used in a module")
    return frame


def module_attrs(attrs: Mapping[str, object], allow_overwrite: bool = False) -> None:
    """Add attributes to the module."""
    if not IRBuilder.is_in_scope():
        return  # Python is running the body of a class, which the parser reads afterwards
    _module("module_attrs")
    if not isinstance(attrs, Mapping):
        raise ScriptError("attributes are given as a dict")
    for key, value in attrs.items():
        _set(key, value, allow_overwrite)


def _set(key: str, value: object, allow_overwrite: bool) -> None:
    attrs = _module("module_set_attr").attrs
    if key in attrs and not allow_overwrite:
        raise ScriptError(f"the module already has the attribute {key!r}; pass allow_overwrite=True")
    value = plain(value)
    to_attribute(value)  # refuses what a module cannot hold
    attrs[str(key)] = value


def module_get_attr(attr_key: str) -> Any:
    """An attribute of the module, or None."""
    return _module("module_get_attr").attrs.get(attr_key)


def module_set_attr(attr_key: str, attr_value: Any, allow_overwrite: bool = False) -> None:
    """Set one attribute of the module. None removes it."""
    if IRBuilder.is_in_scope():
        _set(attr_key, attr_value, allow_overwrite)
        if attr_value is None:
            del _module("module_set_attr").attrs[attr_key]


def module_global_infos(global_infos: Mapping[str, Sequence[GlobalInfo]]) -> None:
    """Give the module lists of global infos: virtual devices under "vdevice", and meshes under "mesh"."""
    if not IRBuilder.is_in_scope():
        return
    own = _module("module_global_infos").global_infos
    for key, infos in global_infos.items():
        if key in own:
            raise ScriptError(f"the module already has the global infos {key!r}")
        if not isinstance(infos, list | tuple) or not all(isinstance(info, GlobalInfo) for info in infos):
            raise ScriptError(f"{key!r} must be a list of global infos, such as I.vdevice(...)")
        own[str(key)] = list(infos)


def decl_function(func_name: str, func_signature: BaseFunc) -> GlobalVar:
    """Declare a function with the signature of another, so that it can be called before it is defined."""
    if not isinstance(func_signature, BaseFunc):
        raise ValueError(f"func_signature must be a function, not {type(func_signature).__name__}")
    frame = _module("decl_function")
    if func_name in frame.global_vars:
        raise ScriptError(f"the module already has a function {func_name}")
    return frame.global_vars.setdefault(func_name, GlobalVar(func_name, func_signature))


def def_function(func_name: str, func: BaseFunc) -> None:
    """Give a declared function its body."""
    frame = _module("def_function")
    if func_name not in frame.global_vars:
        raise ScriptError(f"{func_name} is not declared; use I.decl_function first")
    if not isinstance(func, BaseFunc):
        raise ScriptError(f"the definition of {func_name} must be a function, not {type(func).__name__}")
    frame.define(func_name, func)


def lookup_name(name: str) -> bool:
    """Whether the module has a function of this name, declared or defined."""
    frame = enclosing_module()
    return frame is not None and name in frame.global_vars


def Range(begin: int, end: int) -> range:
    """The ranks from `begin` up to `end`, for `R.device_mesh`."""
    if not isinstance(begin, int) or not isinstance(end, int):
        raise ScriptError("I.Range takes two integers")
    return range(begin, end)


def dummy_global_info() -> GlobalInfo:
    return GlobalInfo("dummy", DictionaryAttr({}))


def vdevice(
    target: Target | str | Mapping[str, Any] | None = None, vdevice_id: int = 0, memory_scope: str = "global"
) -> GlobalInfo:
    """A virtual device. `target` is a `Target`, or the text or the dict of one."""
    given = target or "llvm"
    if isinstance(given, Target):
        given = given.attrs
    kind = given
    if isinstance(given, Mapping):
        kind = given.get("kind")
    if not isinstance(kind, str) or not kind.strip() or not isinstance(vdevice_id, int):
        raise ScriptError('a virtual device needs a target, such as "llvm", and a number')
    fields = {
        "target": given,
        "target_kind": kind.split()[0],
        "vdevice_id": vdevice_id,
        "memory_scope": str(memory_scope),
    }
    return GlobalInfo("vdevice", DictionaryAttr({key: to_attribute(value) for key, value in fields.items()}))


def _devices(kind: str | None) -> list[GlobalInfo]:
    frame = enclosing_module()
    if frame is None:
        return []
    infos = [info for info in frame.global_infos.get("vdevice", []) if info.kind == "vdevice"]
    return [info for info in infos if kind in (None, "vdevice", info.target_kind)]


def lookup_vdevice(target_kind: str | None = None, device_index: int = -1) -> GlobalInfo:
    """One of the module's virtual devices of a kind, by its number among those; by default the first."""
    devices = _devices(target_kind)
    if not devices or not -1 <= device_index < len(devices):
        wanted = f"{target_kind or 'vdevice'}:{max(device_index, 0)}"
        raise ScriptError(f"the module has no virtual device {wanted}; add it with I.module_global_infos")
    return devices[max(device_index, 0)]


def device_name(device: str | GlobalInfo) -> str:
    """A virtual device, or text such as "llvm" or "cuda:1", as a type spells it: "cuda:1:global"."""
    if isinstance(device, str):
        kind, number, scope = [*device.split(":"), "", ""][:3]
        if not kind.isidentifier() or (number and not number.isdecimal()):
            raise ScriptError(f'{device!r} does not name a virtual device, as "llvm" or "cuda:0" would')
        if enclosing_module() is None:
            return f"{kind}:{int(number or 0)}:{scope or 'global'}"
        device = lookup_vdevice(kind, int(number or 0))
    if not isinstance(device, GlobalInfo) or device.kind != "vdevice":
        raise ScriptError(f"expected a virtual device, found {type(device).__name__}")
    peers = _devices(device.target_kind)
    number = device.vdevice_id
    if device in peers:
        number = peers.index(device)
    return f"{device.target_kind}:{number}:{device.memory_scope}"


@dataclass
class meta_var:
    """Assigning `T.meta_var(value)` gives a name to the Python value itself, and emits nothing."""

    value: Any

    def __iter__(self) -> Iterator[meta_var]:
        return map(meta_var, self.value)
