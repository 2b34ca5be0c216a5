"""Reads the extents of tensors as Python numbers."""

from __future__ import annotations

from collections.abc import Iterable
from typing import Any

from xtir.dialects.support.errors import ScriptError
from xtir.script.ir_builder.sizes import to_size


def get_const_int(expr: Any) -> int:
    number = to_size(expr).constant
    if number is None:
        raise ScriptError("this size is symbolic, and so has no constant value")
    return number


def get_const_tuple(in_tuple: Iterable[Any]) -> tuple[Any, ...]:
    """Symbolic sizes stay as they are."""
    return tuple(size if to_size(size).terms else get_const_int(size) for size in in_tuple)
