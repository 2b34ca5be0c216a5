"""Builds programs from Python through a stack of frames. The TVMScript parser uses the same frames.

The builders of dialects, such as `relax` and `tirx`, load on first use. Another package adds its own with
`register_dialect`, or with an entry point in the group `xtir.ir_builder`.
"""

from __future__ import annotations

import os
import sys
from importlib import import_module
from importlib.abc import Loader
from importlib.machinery import ModuleSpec
from types import ModuleType
from typing import TYPE_CHECKING

from xtir.dialects.support.errors import ScriptError, did_you_mean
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


def __getattr__(name: str) -> ModuleType:
    home = _home(name)
    if home is None:
        hint = did_you_mean(name, _REGISTRY)
        raise AttributeError(f"no builder is registered for the dialect {name}{hint}")
    globals()[name] = import_module(home)
    return globals()[name]


class _Redirect(Loader):
    """Serves `from xtir.script.ir_builder.<name> import ...` for the builders of other packages."""

    def find_spec(self, fullname: str, target: ModuleType | None = None) -> ModuleSpec | None:
        if _home(fullname.rpartition(".")[2]) is None:
            return None
        return ModuleSpec(fullname, self)

    def exec_module(self, module: ModuleType) -> None:
        name = module.__name__.rpartition(".")[2]
        sys.modules[module.__name__] = import_module(_REGISTRY[name])


# As the last entry of this package's path, it is asked about no other import of the process.
__path__.append(os.path.join(__path__[0], "<other packages>"))
sys.path_importer_cache[__path__[-1]] = _Redirect()
