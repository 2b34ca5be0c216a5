"""Opens a shared library for Python. It has its own run time, so LLVM is not needed."""

from __future__ import annotations

import ctypes
import itertools
import mmap
import os
import struct
import threading
import weakref
from collections.abc import Callable, Collection
from dataclasses import replace
from typing import BinaryIO

import numpy as np

from xtir.backends.runtime import artifact, support
from xtir.backends.runtime.binary import Binary
from xtir.backends.runtime.executable import Executable
from xtir.backends.runtime.library import contents, elf
from xtir.dialects.signature.stored import Json
from xtir.dialects.support import cpus
from xtir.dialects.support.errors import XtirError
from xtir.dialects.support.libraries import find_symbol

_loads = itertools.count()


def _fresh_name(file: BinaryIO) -> str:
    """A name of the open file that no other load has used, or `dlopen` would give that one's library."""
    spelling = f"{next(_loads):b}".replace("0", "/").replace("1", "./")
    return f"/proc/self/fd/{spelling}{file.fileno()}"


def _unload(handle: int) -> None:
    ctypes.CDLL(None).dlclose(ctypes.c_void_p(handle))


def _close(close: Callable[[], int], handle: int) -> None:
    close()
    _unload(handle)


class _SharedCode(support.LoadedCode):
    """An open library."""

    def __init__(self, file: BinaryIO, index: Json, path: str) -> None:
        name = _fresh_name(file)
        try:
            library = ctypes.CDLL(name)
        except OSError as error:
            raise XtirError(f"cannot load {path}: {str(error).removeprefix(f'{name}: ')}") from None
        prefix = f"xtir_{index['name']}_"
        text = ctypes.CFUNCTYPE(ctypes.c_char_p)
        if library[f"{prefix}open"](support.POOL):
            problem = text((f"{prefix}last_error", library))().decode(errors="replace")
            _unload(library._handle)
            raise XtirError(f"cannot load {path}: {problem}")
        # Not at exit, when a daemon thread may still run the code.
        weakref.finalize(self, _close, library[f"{prefix}close"], library._handle).atexit = False

        cpu = text((f"{prefix}cpu", library))().decode()
        self.build: Json = next(build for build in index["builds"] if build["cpu"] == cpu)
        imports, *addresses = (ctypes.c_size_t * (1 + len(index["addresses"]))).in_dll(
            library, f"{prefix}python"
        )
        self._addresses: dict[str, int] = dict(zip(index["addresses"], addresses))
        functions = list(support.python_functions(index["imports"]).values())
        (ctypes.c_size_t * len(functions)).from_address(imports)[:] = functions
        support.call_native(self["xtir_set_main_thread"], threading.main_thread().ident or 0)
        if not support.POOL:
            support.POOL.value = support.call_native(self["xtir_keep_pool"])

    def __getitem__(self, symbol: str) -> int:
        return self._addresses.get(symbol) or self._addresses[self.build["prefix"] + symbol]


class LibraryExecutable(Executable):
    """Its `binary` is the build that the library has picked, with the weights mapped from the file."""

    def __init__(self, binary: Binary, code: support.LoadedCode) -> None:
        self._code = code
        super().__init__(binary)

    def _unmet_need(self) -> str | None:
        return None

    def _loaded_code(self, symbols: Collection[str]) -> support.LoadedCode:
        return self._code


def _contents_of(data: memoryview, path: str) -> artifact.Contents:
    """The system's loader would end the process on a file that is cut short."""
    try:
        library = elf.File(data)
        section = library.section(contents.SECTION)
    except (struct.error, IndexError, ValueError):
        raise artifact.damaged(path) from None
    if section is None:
        raise artifact.foreign(path)
    if section.offset + section.size > len(data):
        raise artifact.damaged(path)
    found = contents.read(np.frombuffer(data, np.uint8, section.size, section.offset), path)
    if library.header.type != elf.SHARED:
        raise XtirError(f"cannot load {path}: it is an object for a linker; export a .so")
    architecture = found.index["builds"][0]["needs"]["architecture"]
    if architecture != cpus.host_architecture():
        raise artifact.unfit(path, architecture)
    return found


def load_file(file: BinaryIO, path: str) -> Executable:
    """`path` names the file in errors."""
    found = _contents_of(memoryview(mmap.mmap(file.fileno(), 0, prot=mmap.PROT_READ)), path)
    for unit in found.index["builds"][0]["units"]:
        for name in unit["externals"]:
            find_symbol(name)
    code = _SharedCode(file, found.index, path)
    return LibraryExecutable(replace(found, index=code.build).binary(), code)


def load_bytes(data: memoryview, path: str) -> Executable:
    with open(os.memfd_create("xtir"), "w+b") as file:
        file.write(data)
        file.flush()
        return load_file(file, path)
