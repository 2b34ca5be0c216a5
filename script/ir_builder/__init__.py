"""Builds programs from Python through a stack of frames. The TVMScript parser uses the same frames.

The builders of dialects, such as `relax` and `tirx`, load on first use. Another package adds its own with
`register_dialect`, or with an entry point in the group `xtir.ir_builder`.
"""

from __future__ import annotations

import sys
from importlib import import_module
from importlib.machinery import ModuleSpec
from types import ModuleType
from typing import TYPE_CHECKING, Any

from xtir.dialects.errors import ScriptError, did_you_mean
from xtir.script.ir_builder.base import IRBuilder, IRBuilderFrame

if TYPE_CHECKING:
    from xtir.script.ir_builder import ir as ir
    from xtir.script.ir_builder import relax as relax
    from xtir.script.ir_builder import tirx as tirx

__all__ = ["IRBuilder", "IRBuilderFrame", "register_dialect"]

_REGISTRY = {name: f"{__name__}.{name}" for name in ("ir", "relax", "tirx")}


def register_dialect(name: str, module_path: str) -> None:
    """Make the module `module_path` importable as `xtir.script.ir_builder.<name>`. It loads when used."""
    if not name.isidentifier() or _REGISTRY.get(name, module_path) != module_path:
        raise ScriptError(f"{name!r} is not free as the name of a dialect's builder")
    _REGISTRY[name] = module_path


def _home(name: str) -> str | None:
    if name not in _REGISTRY and not name.startswith("_"):
        from importlib.metadata import entry_points

        for entry in entry_points(group="xtir.ir_builder"):
            _REGISTRY.setdefault(entry.name, entry.module)
    return _REGISTRY.get(name)


def __getattr__(name: str) -> Any:
    if (home := _home(name)) is None:
        raise AttributeError(
            f"no builder is registered for the dialect {name}{did_you_mean(name, _REGISTRY)}"
        )
    globals()[name] = import_module(home)
    return globals()[name]


class _Redirect:
    """Serves `from xtir.script.ir_builder.<name> import ...` for the builders of other packages."""

    def find_spec(self, fullname: str, path: Any = None, target: Any = None) -> ModuleSpec | None:
        package, _, name = fullname.rpartition(".")
        return ModuleSpec(fullname, self) if package == __name__ and _home(name) else None  # pyright: ignore[reportArgumentType]

    def create_module(self, spec: ModuleSpec) -> None:
        return None

    def exec_module(self, module: ModuleType) -> None:
        sys.modules[module.__name__] = import_module(_REGISTRY[module.__name__.rpartition(".")[2]])


sys.meta_path.append(_Redirect())
