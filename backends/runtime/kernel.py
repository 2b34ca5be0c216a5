"""A compiled function as a Python callable."""

from __future__ import annotations

import ctypes
import struct
from collections.abc import Sequence
from typing import Any

import numpy as np
from xdsl.dialects.builtin import ArrayAttr, FileLineColLoc
from xdsl.dialects.func import FuncOp

from xtir.backends.llvm.convert import FAILURE_BITS
from xtir.dialects.errors import BoundsError, ExecutionError
from xtir.dialects.signature import Signature

_ENTRY = ctypes.CFUNCTYPE(ctypes.c_int64, ctypes.c_char_p)
_MOST_REMEMBERED_SHAPES = 256
_ndarray, _pointer_at = np.ndarray, ctypes.c_size_t.from_address
_DATA_FIELD = object.__basicsize__
"""NumPy's ABI puts an array's data pointer right after the object header; `.ctypes.data` takes 1 us more."""


class Kernel:
    """Call it with NumPy arrays, DLPack tensors and Python scalars. It writes its results in place."""

    def __init__(self, source: FuncOp, failures: ArrayAttr[Any], library: Any, symbol: str) -> None:
        self.signature = Signature(source)
        self._failures, self._library = failures.data, library
        self._entry = _ENTRY(library[symbol])
        parameters = self.signature.parameters
        self._arrays = [
            (n, p.dtype.numpy, p.written) for n, p in enumerate(parameters) if p.shape is not None
        ]
        self._scalars = [n for n, p in enumerate(parameters) if p.shape is None]
        self._disjoint = [
            (a, b)
            for a, (_, _, first) in enumerate(self._arrays)
            for b, (_, _, second) in enumerate(self._arrays[:a])
            if first or second
        ]
        # A call collects the addresses, then the scalars, then the sizes.
        collected = [parameters[n].value for n in (*(n for n, _, _ in self._arrays), *self._scalars)]
        collected += [size.value for size in self.signature.sizes]
        order = [collected.index(argument) for argument in source.args]
        self._order = None if order == sorted(order) else order
        self._pack = struct.Struct(f"{len(order)}q").pack
        self._sizes: dict[tuple[Any, ...], list[int]] = {}
        """The symbolic sizes for each combination of shapes and index scalars that has been checked."""

    def __call__(self, *arguments: Any) -> None:
        slots = self._collect(arguments)
        if slots is None:
            arguments, sizes = self.signature.check(arguments)  # pyright: ignore[reportAssignmentType]
            slots = self._collect(arguments, [sizes[size] for size in self.signature.sizes])
            assert slots is not None
        if self._order is not None:
            slots = [slots[n] for n in self._order]
        if status := self._entry(self._pack(*slots)):
            kind, message, where = self._failures[status % (1 << FAILURE_BITS) - 1].data
            at = where if isinstance(where, FileLineColLoc) else None
            if kind.data == "bounds":
                raise BoundsError(f"index {status >> FAILURE_BITS} is out of bounds for {message.data}", at)
            raise ExecutionError(message.data, at)

    def _collect(self, arguments: Sequence[Any], checked: list[int] | None = None) -> list[int] | None:
        """The slots of a call; or None if the arguments are not plainly right, and need `Signature.check`."""
        if len(arguments) != len(self._arrays) + len(self._scalars):
            return None
        slots, ends, key = [], [], []
        for number, dtype, written in self._arrays:
            array = arguments[number]
            if not isinstance(array, _ndarray) or (array.dtype is not dtype and array.dtype != dtype):
                return None
            flags = array.flags
            if not flags.c_contiguous or (written and not flags.writeable):
                return None
            address = _pointer_at(id(array) + _DATA_FIELD).value
            slots.append(address)
            ends.append(address + array.nbytes)
            key.append(array.shape)
        for a, b in self._disjoint:
            if slots[a] < ends[b] and slots[b] < ends[a] and checked is None:
                return None
        for number in self._scalars:
            parameter = self.signature.parameters[number]
            value = self.signature.scalar(parameter, arguments[number])
            if parameter.dtype.is_float:
                with np.errstate(over="ignore"):
                    value = int.from_bytes(np.array(value, parameter.dtype.numpy).tobytes(), "little")
            slots.append(value - (1 << 64) if value >> 63 > 0 else value)
            if self.signature.shapes_use(parameter):
                key.append(value)
        if checked is not None:
            if len(self._sizes) > _MOST_REMEMBERED_SHAPES:
                self._sizes.clear()
            self._sizes[tuple(key)] = checked
        sizes = self._sizes.get(tuple(key), checked)
        return None if sizes is None else slots + sizes
