"""A compiled function as a Python callable."""

from __future__ import annotations

import ctypes
import struct
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
from xdsl.dialects.func import FuncOp

from xtir.backends.llvm.abi import FAILURE_BITS
from xtir.backends.runtime.binary import Failure, error_for
from xtir.backends.runtime.jit import Library
from xtir.dialects.signature import Signature

MOST_REMEMBERED_SHAPES = 256
_ndarray, _pointer_at = np.ndarray, ctypes.c_size_t.from_address
_DATA_FIELD = object.__basicsize__
"""NumPy's ABI puts an array's data pointer right after the object header; `.ctypes.data` takes 1 us more."""
_CONTIGUOUS, _WRITEABLE = 0x1, 0x400
_UNCHECKED = 1 << FAILURE_BITS
"""A status that no kernel returns: call.ll did not recognize the arguments."""


def address_of(array: np.ndarray[Any, Any]) -> int:
    return _pointer_at(id(array) + _DATA_FIELD).value


class Kernel:
    """Call it with NumPy arrays, DLPack tensors and Python scalars. It writes its results in place."""

    def __init__(
        self,
        source: FuncOp,
        written: Sequence[bool],
        failures: Sequence[Failure],
        library: Library,
        symbol: str,
    ) -> None:
        self.signature = Signature(source, written)
        self._failures, self._library = failures, library
        self._entry = library.entry(symbol)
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
        self._order = [collected.index(argument) for argument in source.args]
        self._pack = struct.Struct(f"{len(self._order)}q").pack
        self._sizes: dict[tuple[Any, ...], list[int]] = {}
        """The symbolic sizes for each combination of shapes and index scalars that has been checked."""
        self._address: int = library[symbol]
        self._direct: Callable[..., int] = lambda *_: _UNCHECKED
        """Takes arrays like those of the last call straight to the kernel."""
        self._directs: dict[tuple[Any, ...], Callable[..., int]] = {}

    def __call__(self, *arguments: Any) -> None:
        if (status := self._direct(*arguments)) == _UNCHECKED:
            status = self._check_and_call(arguments)
        if status:
            raise error_for(self._failures, status)

    def _check_and_call(self, arguments: Sequence[Any]) -> int:
        slots = self._collect(arguments)
        if slots is None:
            arguments, sizes = self.signature.check(arguments)
            slots = self._collect(arguments, [sizes[size] for size in self.signature.sizes])
            assert slots is not None
        slots = [slots[n] for n in self._order]
        if not self._scalars:
            shapes = tuple([array.shape for array in arguments])
            self._direct = self._directs[shapes] = self._directs.get(shapes) or self._bind(arguments, slots)
        return self._entry(self._pack(*slots))

    def _bind(self, arrays: Sequence[Any], slots: list[int]) -> Callable[..., int]:
        """The table of call.ll for arrays like these, which have passed their checks."""
        words = [self._address, id(_ndarray), _DATA_FIELD, _UNCHECKED, len(arrays), len(slots), *slots]
        for (number, dtype, written), array in zip(self._arrays, arrays):
            flags = _CONTIGUOUS | _WRITEABLE * written
            words += [self._order.index(number), id(dtype), flags, array.nbytes, array.ndim, *array.shape]
        return self._library.direct_call(struct.pack(f"{len(words)}q", *words))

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
            address = address_of(array)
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
            if len(self._sizes) > MOST_REMEMBERED_SHAPES:
                self._sizes.clear()
                self._directs.clear()
            self._sizes[tuple(key)] = checked
        sizes = self._sizes.get(tuple(key), checked)
        return None if sizes is None else slots + sizes
