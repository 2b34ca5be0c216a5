"""xtir: a schedulable tensor compiler on xDSL, with the API of Apache TVM's S-TIR.

Names load on first use, so that importing a dialect does not import the compiler.
"""

from __future__ import annotations

from importlib import import_module
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from xtir import ir, relax, runtime, s_tir, script, target, te, tirx, topi, transform
    from xtir.compiler import compile
    from xtir.compiler.libraries import compile_library
    from xtir.dialects.support.errors import (
        ArgumentError,
        BoundsError,
        ExecutionError,
        RaceError,
        ScriptError,
        XtirError,
        XtirWarning,
    )
    from xtir.dialects.support.global_functions import get_global_func, register_global_func
    from xtir.loading import load
    from xtir.passes.manager.module import IRModule
    from xtir.reference import execute
    from xtir.runtime import cpu, cuda, device, opencl
    from xtir.tirx import build

__version__ = "0.1.0"
__all__ = [
    "ArgumentError", "BoundsError", "ExecutionError", "IRModule", "ScriptError", "XtirError", "XtirWarning",
    "RaceError", "build", "compile", "compile_library", "cpu", "cuda", "device", "execute",
    "get_global_func", "ir", "load", "opencl", "register_global_func", "relax", "runtime", "s_tir", "script",
    "target", "te", "tirx", "topi", "transform",
]  # fmt: skip

_HOMES = {
    "compile": "compiler",
    "compile_library": "compiler.libraries",
    "execute": "reference",
    "load": "loading",
    "cpu": "runtime",
    "cuda": "runtime",
    "opencl": "runtime",
    "device": "runtime",
    "build": "tirx",
    "get_global_func": "dialects.support.global_functions",
    "register_global_func": "dialects.support.global_functions",
    "IRModule": "passes.manager.module",
}


def __getattr__(name: str) -> Any:
    if name not in __all__:
        raise AttributeError(f"module 'xtir' has no attribute {name!r}")
    if name in _HOMES or name[0].isupper():
        return getattr(import_module(f"xtir.{_HOMES.get(name, 'dialects.support.errors')}"), name)
    return import_module(f"xtir.{name}")
