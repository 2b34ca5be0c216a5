"""How compiled plans call registered Python functions."""

from __future__ import annotations

import ctypes
import json
import math
import threading
from collections.abc import Iterator, Sequence
from functools import lru_cache
from typing import Any

import numpy as np

from xtir.dialects.support import elements
from xtir.dialects.support.global_functions import PackedCall, call_packed

SYMBOL = "xtir_call_packed"
"""It takes the address and the length of a `described` call, and then slots. It returns 0, or 1 if it raised.

A size has one slot, and a buffer has one for its address and then one for each extent.
"""
Operand = tuple[str, int] | None
"""The dtype and the rank of a buffer; None for a size."""

_raised = threading.local()


def described(call: PackedCall, operands: Sequence[Operand]) -> bytes:
    return json.dumps([call, operands]).encode()


@lru_cache(maxsize=256)
def _read(description: bytes) -> tuple[PackedCall, list[Operand]]:
    call, operands = json.loads(description)
    return PackedCall(*call), operands


def _filled(layout: object, operands: Iterator[object]) -> object:
    if isinstance(layout, list):
        return tuple(_filled(field, operands) for field in layout)
    return next(operands) if layout is None else layout


def run(call: PackedCall, operands: Sequence[Any]) -> None:
    """The operands are arrays and integers."""
    remaining = iter(operands)
    arguments = [_filled(layout, remaining) for layout in call.arguments]
    call_packed(call.function, arguments, list(remaining), call.dps)


def _operand(kind: Operand, words: Iterator[int]) -> np.ndarray | int:
    if kind is None:
        return next(words)
    dtype, rank = elements.of_tensors(kind[0]), kind[1]
    address = next(words)
    shape = [next(words) for _ in range(rank)]
    memory = (ctypes.c_char * (math.prod(shape) * dtype.bytes)).from_address(address)
    return np.ndarray(shape, dtype.numpy, memoryview(memory))


@ctypes.CFUNCTYPE(ctypes.c_int64, ctypes.c_void_p, ctypes.c_int64, ctypes.POINTER(ctypes.c_int64))
def callback(description: int, length: int, slots: Any) -> int:
    try:
        call, kinds = _read(ctypes.string_at(description, length))
        count = sum(1 if kind is None else 1 + kind[1] for kind in kinds)
        words = iter(slots[:count])
        run(call, [_operand(kind, words) for kind in kinds])
    except BaseException as error:  # it cannot pass through the plan
        _raised.error = error
        return 1
    return 0


def reraise() -> None:
    """Raise what made the plan of this thread fail, if that was a Python function."""
    error = vars(_raised).pop("error", None)
    if error is not None:
        raise error
