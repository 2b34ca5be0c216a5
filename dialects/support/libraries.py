"""The C functions of this process."""

from __future__ import annotations

import ctypes
import os
from typing import TYPE_CHECKING, Any

from xtir.dialects.support.errors import XtirError

if TYPE_CHECKING:
    from xdsl.ir import Operation


def load_library(path: str | os.PathLike[str]) -> None:
    """Make the functions of a shared library available to `T.call_extern`, for the rest of the process."""
    try:
        ctypes.CDLL(os.path.abspath(path) if os.path.exists(path) else os.fspath(path), ctypes.RTLD_GLOBAL)
    except OSError as error:
        raise XtirError(f"cannot load the library {error}") from None


def find_symbol(name: str, op: Operation | None = None) -> Any:
    try:
        return ctypes.CDLL(None)[name]
    except AttributeError:
        remedy = "load its library with xtir.runtime.load_library, or pass --library to xtir run"
        raise XtirError(f"this process has no function {name}; {remedy}", op) from None
