"""Finds the C functions that `tirx.call` names."""

from __future__ import annotations

import ctypes
import os
from typing import Any

from xtir.dialects import tirx
from xtir.dialects.support.errors import XtirError


def load_library(path: str | os.PathLike[str]) -> None:
    """Make the functions of a shared library available to `T.call_extern`, for the rest of the process."""
    try:
        ctypes.CDLL(os.path.abspath(path) if os.path.exists(path) else os.fspath(path), ctypes.RTLD_GLOBAL)
    except OSError as error:
        raise XtirError(f"cannot load the library {error}") from None


def require_host_code(op: tirx.OpaqueOp) -> None:
    if not isinstance(op, tirx.CallOp) or op.intrinsic is not None:
        name, _ = op.as_call()
        remedy = 'compile for "cuda", with emulate=True to run here'
        raise XtirError(f"{name} is a GPU intrinsic, and has no form on the CPU; {remedy}", op)


def find_function(op: tirx.CallOp) -> Any:
    require_host_code(op)
    return find_symbol(op.callee.data, op)


def find_symbol(name: str, op: tirx.CallOp | None = None) -> Any:
    try:
        return ctypes.CDLL(None)[name]
    except AttributeError:
        remedy = "load its library with xtir.runtime.load_library, or pass --library to xtir run"
        raise XtirError(f"this process has no function {name}; {remedy}", op) from None
