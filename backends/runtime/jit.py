"""Links object code into this process, against the thread pool and the other run-time support."""

from __future__ import annotations

import ctypes
import itertools
import os
from collections.abc import Callable, Sequence
from functools import cache
from importlib import resources
from typing import Any

import llvmlite.binding as binding

from xtir.backends.llvm import machine
from xtir.dialects.errors import XtirError
from xtir.dialects.target import Target, thread_count

_SUPPORT = (
    *("xtir_parallel", "xtir_reset_threads", "xtir_acquire", "xtir_release", "xtir_start_workspace"),
    *("xtir_call", "xtir_clock", "xtir_add_time"),
    *("__extendhfsf2", "__extendhfdf2", "__truncsfhf2", "__truncdfhf2"),
)
_PYTHON = ("PyBytes_AsString", "PyLong_FromLongLong", "PyEval_SaveThread", "PyEval_RestoreThread")
_METH_FASTCALL = 0x80
_PAUSE = {"x86_64": "@llvm.x86.sse2.pause()", "aarch64": "@llvm.aarch64.hint(i32 1)"}
_libraries = itertools.count()


def _link(engine: Any, objects: Sequence[bytes], imports: dict[str, int], exports: Sequence[str]) -> Any:
    builder = binding.JITLibraryBuilder().add_current_process()
    for code in objects:
        builder.add_object_img(code)
    for name, address in imports.items():
        builder.import_symbol(name, address)
    for name in exports:
        builder.export_symbol(name)
    try:
        return builder.link(engine, f"xtir{next(_libraries)}")
    except RuntimeError as error:
        raise XtirError(f"cannot load the compiled code: {error}") from None


def _keep_forever(value: object) -> None:
    ctypes.pythonapi.Py_IncRef(ctypes.py_object(value))


@cache
def _support() -> tuple[Any, dict[str, int]]:
    threads, host = thread_count(), Target("llvm")
    sources = [
        resources.files("xtir.backends.runtime").joinpath(f"{name}.ll").read_text()
        for name in ("threads", "workspace", "half", "call", "timers")
    ]
    sources.append(
        f"define internal void @pause_spinning() {{\n  call void {_PAUSE[host.architecture]}\n  ret void\n}}"
    )
    code = machine.object_code(machine.parsed("\n".join(sources), host), host)
    engine = binding.create_lljit_compiler(suppress_errors=True)
    python = {name: ctypes.cast(ctypes.pythonapi[name], ctypes.c_void_p).value or 0 for name in _PYTHON}
    library = _link(engine, [code], python, _SUPPORT)
    _keep_forever((engine, library))  # the workers run this code until the process ends
    ctypes.CFUNCTYPE(None)(library["xtir_start_workspace"])()
    reset = ctypes.CFUNCTYPE(None, ctypes.c_int64)(library["xtir_reset_threads"])
    reset(threads)
    os.register_at_fork(after_in_child=lambda: reset(threads))
    return engine, {name: library[name] for name in _SUPPORT}


def load(objects: Sequence[bytes], symbols: Sequence[str], imports: dict[str, int]) -> Any:
    """A library that maps `symbols` to addresses. The code is unloaded with it, so keep it alive."""
    with machine.LOCK:
        engine, support = _support()
        return _link(engine, objects, support | imports, symbols)


@cache
def _call_method() -> Any:
    """CPython's `PyMethodDef` for call.ll: a name, a function, flags and a docstring."""
    name = ctypes.create_string_buffer(b"kernel")
    method = (ctypes.c_void_p * 4)(ctypes.addressof(name), _support()[1]["xtir_call"], _METH_FASTCALL, None)
    _keep_forever((name, method))
    return method


def direct_call(table: bytes) -> Callable[..., int]:
    """The builtin of call.ll, bound to a table."""
    make = ctypes.PYFUNCTYPE(ctypes.py_object, ctypes.c_void_p, ctypes.py_object, ctypes.c_void_p)
    return make(("PyCFunction_NewEx", ctypes.pythonapi))(_call_method(), table, None)
