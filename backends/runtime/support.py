"""The run time's text, and what ties a copy of it to this Python: the JIT's, or that of a shared library."""

from __future__ import annotations

import ctypes
import re
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterable
from functools import cache
from importlib import import_module, resources
from typing import Any

_SOURCES = ("threads.ll", "workspace.ll", "half.ll", "entry.ll", "call.ll", "signals.ll", "timers.ll")
_PAUSE = {"x86_64": "@llvm.x86.sse2.pause()", "aarch64": "@llvm.aarch64.hint(i32 1)"}
_NUMPY_API = {"PyArray_NewFromDescr": 94, "PyArray_SetBaseObject": 282}
"""Places in NumPy's table of C functions, which are part of its ABI."""
_METH_FASTCALL = 0x80
_TP_DEALLOC = 52
_DISALLOW_INSTANTIATION = 0x80

PYTHON_DECLARATION = re.compile(r"(?m)^declare (?P<result>\w+) @(?P<name>Py\w+)\((?P<parameters>.*)\)$")
POOL = ctypes.c_void_p()
"""The thread pool that all the copies share. The first makes it, and it is never freed."""


def source(name: str) -> str:
    return resources.files("xtir.backends.runtime").joinpath(name).read_text()


def support_text(architecture: str) -> str:
    pause = f"define internal void @pause_spinning() {{\n  call void {_PAUSE[architecture]}\n  ret void\n}}"
    return "\n".join([*map(source, _SOURCES), pause])


def defined_in(text: str) -> list[str]:
    """The functions that some LLVM text does not keep internal."""
    return re.findall(r"(?m)^define (?!internal)\w+ @(\w+)", text)


def address_of(function: Any) -> int:
    return ctypes.cast(function, ctypes.c_void_p).value or 0


def keep_forever(value: object) -> None:
    ctypes.pythonapi.Py_IncRef(ctypes.py_object(value))


def call_native(address: int, *words: int) -> int:
    """Call a function of the run time, with the GIL held."""
    return ctypes.PYFUNCTYPE(ctypes.c_uint64)(address)(*map(ctypes.c_uint64, words))


def python_functions(names: Iterable[str]) -> dict[str, int]:
    """The addresses of functions of CPython and NumPy."""
    pointer_in = ctypes.PYFUNCTYPE(ctypes.POINTER(ctypes.c_size_t), ctypes.py_object, ctypes.c_char_p)
    numpy_api = import_module("numpy._core._multiarray_umath")._ARRAY_API
    numpy_table = pointer_in(("PyCapsule_GetPointer", ctypes.pythonapi))(numpy_api, None)
    addresses: dict[str, int] = {}
    for name in names:
        if name in _NUMPY_API:
            addresses[name] = numpy_table[_NUMPY_API[name]]
        else:
            addresses[name] = address_of(ctypes.pythonapi[name])
    return addresses


class _TypeSpec(ctypes.Structure):
    _fields_ = (
        ("name", ctypes.c_char_p),
        ("basicsize", ctypes.c_int),
        ("itemsize", ctypes.c_int),
        ("flags", ctypes.c_uint),
        ("slots", ctypes.c_void_p),
    )


@cache
def owner_type() -> type:
    """That of the objects which own the memory of results. Its destructor is C's `free`."""
    slots = (ctypes.c_size_t * 4)(_TP_DEALLOC, address_of(ctypes.CDLL(None).free), 0, 0)
    spec = _TypeSpec(
        b"xtir.Result", object.__basicsize__, 0, _DISALLOW_INSTANTIATION, ctypes.addressof(slots)
    )
    made = ctypes.PYFUNCTYPE(ctypes.py_object)(("PyType_FromSpec", ctypes.pythonapi))(ctypes.byref(spec))
    keep_forever((spec, made))
    return made


@cache
def _method(address: int) -> ctypes.Array[ctypes.c_void_p]:
    """CPython's `PyMethodDef` for a builtin of call.ll: a name, a function, flags and a docstring."""
    name = ctypes.create_string_buffer(b"kernel")
    method = (ctypes.c_void_p * 4)(ctypes.addressof(name), address, _METH_FASTCALL, None)
    keep_forever((name, method))
    return method


class LoadedCode(ABC):
    """Code in this process, with a run time. The code is unloaded with it, so keep it alive."""

    @abstractmethod
    def __getitem__(self, symbol: str) -> int:
        """The address of an entry, or of a function of the run time."""

    def builtin(self, symbol: str, table: bytes, *owners: object) -> Callable[..., Any]:
        """A builtin of call.ll. The table is its `__self__`, and its `__module__` keeps the rest alive."""
        make = ctypes.PYFUNCTYPE(ctypes.py_object, ctypes.c_void_p, ctypes.py_object, ctypes.py_object)
        return make(("PyCFunction_NewEx", ctypes.pythonapi))(_method(self[symbol]), table, (self, *owners))
