"""Links object code into this process, against the thread pool and the other run-time support."""

from __future__ import annotations

import ctypes
import itertools
import os
from collections.abc import Sequence
from functools import cache
from importlib import resources
from typing import Any

import llvmlite.binding as binding

from xtir.backends.llvm import machine
from xtir.dialects.errors import XtirError
from xtir.dialects.target import Target, thread_count

_SUPPORT = (
    *("xtir_parallel", "xtir_reset_threads", "xtir_acquire", "xtir_release", "xtir_start_workspace"),
    *("__extendhfsf2", "__extendhfdf2", "__truncsfhf2", "__truncdfhf2"),
)
_PAUSE = {"x86_64": "@llvm.x86.sse2.pause()", "aarch64": "@llvm.aarch64.hint(i32 1)"}
_libraries = itertools.count()


def _link(engine: Any, code: bytes, imports: dict[str, int], exports: Sequence[str]) -> Any:
    builder = binding.JITLibraryBuilder().add_object_img(code).add_current_process()
    for name, address in imports.items():
        builder.import_symbol(name, address)
    for name in exports:
        builder.export_symbol(name)
    try:
        return builder.link(engine, f"xtir{next(_libraries)}")
    except RuntimeError as error:
        raise XtirError(f"cannot load the compiled code: {error}") from None


@cache
def _support() -> tuple[Any, dict[str, int]]:
    threads, host = thread_count(), Target("llvm")
    sources = [
        resources.files("xtir.backends.runtime").joinpath(f"{name}.ll").read_text()
        for name in ("threads", "workspace", "half")
    ]
    sources.append(
        f"define internal void @pause_spinning() {{\n  call void {_PAUSE[host.architecture]}\n  ret void\n}}"
    )
    code = machine.object_code(machine.parsed("\n".join(sources), host), host)
    engine = binding.create_lljit_compiler(suppress_errors=True)
    library = _link(engine, code, {}, _SUPPORT)
    for kept in (
        engine,
        library,
    ):  # the workers run this code until the process ends, so it is never unloaded
        ctypes.pythonapi.Py_IncRef(ctypes.py_object(kept))
    ctypes.CFUNCTYPE(None)(library["xtir_start_workspace"])()
    reset = ctypes.CFUNCTYPE(None, ctypes.c_int64)(library["xtir_reset_threads"])
    reset(threads)
    os.register_at_fork(after_in_child=lambda: reset(threads))
    return engine, {name: library[name] for name in _SUPPORT}


def load(code: bytes, symbols: Sequence[str]) -> Any:
    """A library that maps `symbols` to addresses. The code is unloaded with it, so keep it alive."""
    with machine.LOCK:
        engine, support = _support()
        return _link(engine, code, support, symbols)
