"""Links object code into this process, against the thread pool and the other run-time support."""

from __future__ import annotations

import ctypes
import hashlib
import itertools
import os
import struct
import threading
import weakref
from collections import deque
from collections.abc import Callable, Mapping, Sequence
from functools import cache, lru_cache
from typing import Any

import llvmlite.binding as binding

from xtir.backends.llvm import machine
from xtir.backends.llvm.program import LlvmProgram
from xtir.backends.runtime import artifact, support
from xtir.backends.runtime import cache as disk
from xtir.backends.runtime.binary import Binary, Unit
from xtir.dialects.support.errors import XtirError
from xtir.dialects.support.target import Target, thread_count

_LIBRARIES_PER_ENGINE = 32
"""An engine takes 180 kB, and keeps 9 kB of each library that it has unloaded, until it goes itself."""

_libraries = itertools.count()
_unused: deque[list[Any]] = deque()
"""The tracker and the engine of each library that is yet to be unloaded."""


def _new_engine() -> binding.LLJIT:
    """JITLink keeps an object's sections together. LLVM's older linker aborts if they land 2 GiB apart."""
    machine.initialize()
    return binding.create_lljit_compiler(use_jit_link=True, suppress_errors=True)


@lru_cache(maxsize=1)
def _engine(generation: int) -> binding.LLJIT:
    return _new_engine()


def _link(
    engine: binding.LLJIT,
    library: str,
    objects: Sequence[bytes],
    imports: Mapping[str, int],
    exports: Sequence[str],
) -> binding.ResourceTracker:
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


def _support_code(text: str, host: Target) -> bytes:
    """From the cache, if a process on a machine like this one has compiled it."""
    setup = artifact.VERSION, binding.llvm_version_info, binding.get_process_triple(), host.llvm_cpu
    key = hashlib.sha256(f"{setup}{text}".encode()).hexdigest()[:40]
    if (found := disk.read(key)) is not None:
        return found.units[0].program.object_code
    program = LlvmProgram(text, automatic=False, target=host)
    with machine.parsed(text, host) as module:
        program.object_code = machine.object_code(module, host)
    disk.write(key, artifact.serialized(Binary(host, [Unit(program)])))
    return program.object_code


@cache
def _support() -> dict[str, int]:
    """Starts the run time, and gives the address of each function that it does not keep internal."""
    threads = thread_count()
    host = Target("llvm")
    text = support.support_text(host.architecture)
    symbols = support.defined_in(text)
    imports = support.python_functions(found["name"] for found in support.PYTHON_DECLARATION.finditer(text))
    engine = _new_engine()
    library = _link(engine, "support", [_support_code(text, host)], imports, symbols)
    support.keep_forever((engine, library))  # the workers run this code until the process ends

    def call(name: str, *words: int) -> int:
        return support.call_native(library[name], *words)

    def reset_in_child() -> None:
        call("xtir_reset_workspace")
        call("xtir_reset_threads")
        call("xtir_set_main_thread", threading.get_ident())

    call("xtir_reset_workspace")
    call("xtir_start_workspace")
    call("xtir_set_main_thread", threading.main_thread().ident or 0)
    support.POOL.value = call("xtir_join_pool", support.POOL.value or 0, threads)
    if not support.POOL:
        raise MemoryError("there is no memory for the thread pool")
    os.register_at_fork(after_in_child=reset_in_child)
    return {name: library[name] for name in symbols}


def use_openmp(library: ctypes.CDLL) -> None:
    """From now on, parallel loops run on the threads of this OpenMP, and on as many as it is set to."""
    functions = library.GOMP_parallel, library.omp_get_max_threads, library.omp_get_thread_num
    ctypes.PYFUNCTYPE(None)(_support()["xtir_use_openmp"])(*functions)


class Library(support.LoadedCode):
    """Objects that the JIT has linked. `keeps` is what the code refers to through its `imports`."""

    def __init__(
        self, objects: Sequence[bytes], symbols: Sequence[str], imports: Mapping[str, int], keeps: object
    ) -> None:
        self._kept = keeps
        with machine.LOCK:
            number = next(_libraries)
            engine = _engine(number // _LIBRARIES_PER_ENGINE)
            tracker = _link(engine, f"xtir{number}", objects, {**_support(), **imports}, symbols)
            self._addresses: dict[str, int] = {symbol: tracker[symbol] for symbol in symbols}
        # Not at exit, when a daemon thread may still run the code.
        weakref.finalize(self, _release, [tracker, engine]).atexit = False

    def __getitem__(self, symbol: str) -> int:
        return self._addresses.get(symbol) or _support()[symbol]

    def kernel(self, symbol: str) -> Callable[[bytes], int]:
        """A function from the bytes of the slots to the status."""
        return self.builtin("xtir_launch", struct.pack("Q", self[symbol]))


def _release(held: list[Any]) -> None:
    """The garbage collector may call this anywhere, so it leaves its work to the next if LLVM is in use."""
    _unused.append(held)
    if machine.LOCK.acquire(blocking=False):
        try:
            while _unused:
                held = _unused.pop()
                held[0].close()
                held.clear()  # the engine goes with the last of its libraries
        finally:
            machine.LOCK.release()
    # This keeps the GIL, so no fork finds a block of the workspace half freed.
    support.call_native(_support()["xtir_trim_workspace"])
