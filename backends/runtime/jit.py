"""Links object code into this process, against the thread pool and the other run-time support."""

from __future__ import annotations

import ctypes
import itertools
import os
import re
import struct
import threading
import weakref
from collections.abc import Callable, Sequence
from functools import cache, lru_cache
from importlib import import_module, resources
from typing import Any

import llvmlite.binding as binding

from xtir.backends.llvm import machine
from xtir.dialects.errors import XtirError
from xtir.dialects.target import Target, thread_count

_SUPPORT = """
    xtir_parallel xtir_start_threads xtir_reset_threads
    xtir_acquire xtir_release xtir_start_workspace xtir_reset_workspace xtir_trim_workspace
    xtir_data xtir_has_form xtir_overlaps xtir_new_result xtir_delete_results
    xtir_call xtir_launch xtir_poll xtir_set_main_thread xtir_clock xtir_add_time
    __extendhfsf2 __extendhfdf2 __truncsfhf2 __truncdfhf2
""".split()
_NUMPY_API = {"PyArray_NewFromDescr": 94, "PyArray_SetBaseObject": 282}
"""Places in NumPy's table of C functions, which are part of its ABI."""
_METH_FASTCALL = 0x80
_PAUSE = {"x86_64": "@llvm.x86.sse2.pause()", "aarch64": "@llvm.aarch64.hint(i32 1)"}
_LIBRARIES_PER_ENGINE = 32
"""An engine takes 180 kB, and keeps 9 kB of each library that it has unloaded, until it goes itself."""
_libraries = itertools.count()


def _new_engine() -> Any:
    """JITLink keeps an object's sections together. LLVM's older linker aborts if they land 2 GiB apart."""
    machine.initialize()
    return binding.create_lljit_compiler(use_jit_link=True, suppress_errors=True)


@lru_cache(maxsize=1)
def _engine(generation: int) -> Any:
    return _new_engine()


def _link(
    engine: Any, library: str, objects: Sequence[bytes], imports: dict[str, int], exports: Sequence[str]
) -> Any:
    builder = binding.JITLibraryBuilder().add_current_process()
    for code in objects:
        builder.add_object_img(code)
    for name, address in imports.items():
        builder.import_symbol(name, address)
    for name in exports:
        builder.export_symbol(name)
    try:
        return builder.link(engine, library)
    except RuntimeError as error:
        raise XtirError(f"cannot load the compiled code: {error}") from None


def _keep_forever(value: object) -> None:
    ctypes.pythonapi.Py_IncRef(ctypes.py_object(value))


def _support_text(host: Target) -> str:
    sources = [
        resources.files("xtir.backends.runtime").joinpath(f"{name}.ll").read_text()
        for name in ("threads", "workspace", "half", "entry", "call", "signals", "timers")
    ]
    sources.append(
        f"define internal void @pause_spinning() {{\n  call void {_PAUSE[host.architecture]}\n  ret void\n}}"
    )
    return "\n".join(sources)


def _support_code(text: str, host: Target) -> bytes:
    with machine.parsed(text, host) as module:
        return machine.object_code(module, host)


def _python_functions(text: str) -> dict[str, int]:
    """The addresses of the functions of CPython and NumPy that `text` declares."""
    pointer_in = ctypes.PYFUNCTYPE(ctypes.POINTER(ctypes.c_size_t), ctypes.py_object, ctypes.c_char_p)
    numpy_api = import_module("numpy._core._multiarray_umath")._ARRAY_API
    numpy_table = pointer_in(("PyCapsule_GetPointer", ctypes.pythonapi))(numpy_api, None)
    addresses: dict[str, int] = {}
    for name in re.findall(r"(?m)^declare \w+ @(Py\w+)", text):
        if name in _NUMPY_API:
            addresses[name] = numpy_table[_NUMPY_API[name]]
        else:
            addresses[name] = ctypes.cast(ctypes.pythonapi[name], ctypes.c_void_p).value or 0
    return addresses


@cache
def _support() -> dict[str, int]:
    """Starts the run time, and returns its entry points."""
    threads = thread_count()
    engine = _new_engine()
    host = Target("llvm")
    text = _support_text(host)
    library = _link(engine, "support", [_support_code(text, host)], _python_functions(text), _SUPPORT)
    _keep_forever((engine, library))  # the workers run this code until the process ends

    def call(name: str, *words: int) -> None:
        ctypes.PYFUNCTYPE(None, *[ctypes.c_uint64] * len(words))(library[name])(*words)

    def reset(main_thread: int) -> None:
        call("xtir_reset_workspace")
        call("xtir_reset_threads", threads)
        call("xtir_set_main_thread", main_thread)

    call("xtir_start_workspace")
    call("xtir_start_threads")
    reset(threading.main_thread().ident or 0)
    os.register_at_fork(after_in_child=lambda: reset(threading.get_ident()))
    return {name: library[name] for name in _SUPPORT}


class Library:
    """Loaded code, which maps `symbols` to addresses. The code is unloaded with it, so keep it alive."""

    timers: object = None
    """The counters that the code writes to."""

    def __init__(self, objects: Sequence[bytes], symbols: Sequence[str], imports: dict[str, int]) -> None:
        with machine.LOCK:
            imports = _support() | imports
            number = next(_libraries)
            engine = _engine(number // _LIBRARIES_PER_ENGINE)
            self._tracker = _link(engine, f"xtir{number}", objects, imports, symbols)
        # Not at exit, when a daemon thread may still run the code.
        weakref.finalize(self, _unload, self._tracker, engine).atexit = False

    def __getitem__(self, symbol: str) -> int:
        return self._tracker[symbol]

    def builtin(self, symbol: str, table: bytes, *owners: object) -> Callable[..., Any]:
        """A builtin of call.ll. The table is its `__self__`, and its `__module__` keeps the rest alive."""
        make = ctypes.PYFUNCTYPE(ctypes.py_object, ctypes.c_void_p, ctypes.py_object, ctypes.py_object)
        return make(("PyCFunction_NewEx", ctypes.pythonapi))(_method(symbol), table, (self, *owners))

    def kernel(self, symbol: str) -> Callable[[bytes], int]:
        """A function from the bytes of the slots to the status."""
        return self.builtin("xtir_launch", struct.pack("Q", self[symbol]))


def _unload(tracker: Any, engine: Any) -> None:
    """It takes `engine` so that the engine outlives the tracker."""
    tracker.close()
    # This keeps the GIL, so no fork finds a block of the workspace half freed.
    ctypes.PYFUNCTYPE(None)(_support()["xtir_trim_workspace"])()


@cache
def _method(symbol: str) -> Any:
    """CPython's `PyMethodDef` for a builtin of call.ll: a name, a function, flags and a docstring."""
    name = ctypes.create_string_buffer(b"kernel")
    method = (ctypes.c_void_p * 4)(ctypes.addressof(name), _support()[symbol], _METH_FASTCALL, None)
    _keep_forever((name, method))
    return method
