"""The GPU executor as a device."""

from __future__ import annotations

import math
import weakref
from collections.abc import Sequence
from functools import partial
from typing import Any

import numpy as np
from xdsl.ir import Operation

from xtir.backends.emulator.counters import Traffic
from xtir.backends.emulator.execution import START, Execution, Failed
from xtir.backends.emulator.instructions import Pointer
from xtir.backends.emulator.memory import Buffer
from xtir.backends.emulator.program import Program
from xtir.backends.emulator.threads import Threads, padded_size
from xtir.backends.runtime.devices.device import Allocation, Device, DeviceSpan
from xtir.backends.runtime.devices.kernel import DeviceKernel
from xtir.dialects import dtypes
from xtir.dialects.errors import ExecutionError, XtirError, quote

_THREADS_AT_ONCE, _SHARED_AT_ONCE = 1 << 14, 1 << 21
"""Enough for NumPy to be efficient, and few enough for its arrays to stay in the cache."""


class _Storage:
    def __init__(self, size: int) -> None:
        self.data, self.valid = dtypes.aligned_empty([size], dtypes.DTYPES["uint8"]), np.zeros(size, np.bool_)
        self.data[:] = 0xFB


class EmulatedDevice(Device):
    kind = "emulated cuda"
    is_emulated = True

    def __init__(self, index: int) -> None:
        super().__init__(index)
        self._storage = weakref.WeakValueDictionary[int, _Storage]()
        self._programs = weakref.WeakKeyDictionary[DeviceKernel, Program]()
        self._traffic = weakref.WeakKeyDictionary[DeviceKernel, dict[Any, Traffic]]()
        self._failed = ""

    def sync(self, everything: bool = False) -> None:
        """A launch is done when it returns."""

    def allocate(self, size: int) -> Allocation:
        try:
            storage = _Storage(max(size, 1))
        except (MemoryError, ValueError):
            raise ExecutionError(f"the GPU executor is out of memory for {size} bytes") from None
        self._storage[storage.data.ctypes.data] = storage
        return Allocation(storage.data.ctypes.data, storage)

    def _bytes(self, address: int, size: int) -> tuple[Any, Any]:
        """The contents, and the flags of what has been written."""
        with self.lock:
            start = (
                address
                if address in self._storage
                else max((a for a in self._storage if a < address), default=0)
            )
            storage, window = self._storage.get(start), slice(address - start, address - start + size)
        if storage is None or window.stop > len(storage.data):
            raise ExecutionError(f"the GPU executor has no {size} bytes at the address {address:#x}")
        return storage.data[window], storage.valid[window]

    def upload(self, address: int, data: np.ndarray[Any, Any]) -> None:
        contents, valid = self._bytes(address, len(data))
        contents[:], valid[:] = data, True

    def download(self, address: int, data: np.ndarray[Any, Any]) -> None:
        data[:] = self._bytes(address, len(data))[0]

    def copy(self, destination: int, source: int, size: int) -> None:
        for new, old in zip(self._bytes(destination, size), self._bytes(source, size)):
            new[:] = old

    def launch(
        self, kernel: DeviceKernel, sizes: Sequence[int], arguments: Sequence[DeviceSpan | int]
    ) -> None:
        if kernel.op is None:
            raise XtirError(
                "the GPU executor needs the source, as an artifact has only the text of its kernels"
            )
        with np.errstate(all="ignore"):
            if (program := self._programs.get(kernel)) is None:
                program = self._programs[kernel] = Program(kernel.op)
            given: list[Any] = []
            for value, argument in zip(program.arguments, arguments):
                if isinstance(argument, int):
                    given.append(np.array([argument], np.int64))
                    continue
                data, valid = self._bytes(argument.address, argument.size)
                grain, written = program.grain.get(value, 1), value in program.written
                given.append(
                    Pointer(
                        Buffer(argument.name, data, len(data), grain, is_written=written, valid=valid), START
                    )
                )
            grid, block, shared = sizes[:3], sizes[3:6], sizes[6]
            together = max(min(_THREADS_AT_ONCE // padded_size(block), _SHARED_AT_ONCE // max(shared, 1)), 1)
            counter, blocks = (
                partial(self._counter, kernel, self._traffic.setdefault(kernel, {})),
                range(math.prod(grid)),
            )
            try:
                for first in blocks[::together]:
                    Execution(
                        program, Threads(grid, block, blocks[first:][:together]), given, shared, counter
                    ).run()
            except Failed as failure:
                self._failed = f", in {failure}"

    @staticmethod
    def _counter(
        kernel: DeviceKernel, known: dict[Any, Traffic], op: Operation, space: str, writes: bool, size: int
    ) -> Traffic:
        if (key := (op, space)) not in known:
            row = Traffic(kernel.name, quote(op), space, writes, size)
            known[key] = known.setdefault((row.line, space, writes, size), row)
        return known[key]

    def failing_thread(self) -> str:
        return self._failed

    def traffic(self, kernel: DeviceKernel, reset: bool) -> list[Traffic]:
        known = (self._traffic.pop if reset else self._traffic.get)(kernel, {})
        return [row for key, row in known.items() if isinstance(key[0], str)]
