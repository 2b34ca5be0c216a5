"""The GPU executor as a device."""

from __future__ import annotations

import math
import weakref
from collections.abc import Sequence

import numpy as np
from xdsl.ir import Operation, SSAValue

from xtir.backends.emulator.counters import Traffic
from xtir.backends.emulator.execution import START, Execution, Failed
from xtir.backends.emulator.instructions import Pointer, ThreadValues
from xtir.backends.emulator.memory import CheckedMemory
from xtir.backends.emulator.program import PreparedKernel
from xtir.backends.emulator.threads import Threads, padded_size
from xtir.backends.runtime.devices.device import Allocation, Device, DeviceSpan
from xtir.backends.runtime.devices.kernel import DeviceKernel
from xtir.dialects.executor.operations import Array
from xtir.dialects.support import dtypes
from xtir.dialects.support.errors import ExecutionError, XtirError, quote

_THREADS_AT_ONCE = 1 << 14
_SHARED_AT_ONCE = 1 << 21
"""Enough for NumPy to be efficient, and few enough for its arrays to stay in the cache."""


class _Storage:
    def __init__(self, size: int) -> None:
        self.data = dtypes.aligned_empty([size], dtypes.DTYPES["uint8"])
        self.data[:] = 0xFB
        self.valid = np.zeros(size, np.bool_)
        """Which bytes have been written."""


class _KernelTraffic:
    """The ops of one source line that make the same kind of access share a row."""

    def __init__(self, name: str) -> None:
        self.name = name
        self.rows: dict[tuple[str, str, bool, int], Traffic] = {}
        self._by_op: dict[tuple[Operation, str], Traffic] = {}

    def row(self, op: Operation, space: str, writes: bool, size: int) -> Traffic:
        if (op, space) not in self._by_op:
            new = Traffic(self.name, quote(op), space, writes, size)
            self._by_op[op, space] = self.rows.setdefault((new.line, space, writes, size), new)
        return self._by_op[op, space]


class EmulatedDevice(Device):
    kind = "emulated cuda"
    is_emulated = True

    def __init__(self, index: int) -> None:
        super().__init__(index)
        self._storage = weakref.WeakValueDictionary[int, _Storage]()
        self._programs = weakref.WeakKeyDictionary[DeviceKernel, PreparedKernel]()
        self._traffic = weakref.WeakKeyDictionary[DeviceKernel, _KernelTraffic]()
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

    def _bytes(self, address: int, size: int) -> tuple[Array, Array]:
        """The contents, and the flags of what has been written."""
        with self.lock:
            start = address
            if address not in self._storage:
                start = max((other for other in self._storage if other < address), default=0)
            storage = self._storage.get(start)
        window = slice(address - start, address - start + size)
        if storage is None or window.stop > len(storage.data):
            raise ExecutionError(f"the GPU executor has no {size} bytes at the address {address:#x}")
        return storage.data[window], storage.valid[window]

    def upload(self, address: int, data: np.ndarray) -> None:
        contents, valid = self._bytes(address, len(data))
        contents[:] = data
        valid[:] = True

    def download(self, address: int, data: np.ndarray) -> None:
        contents, _ = self._bytes(address, len(data))
        data[:] = contents

    def copy(self, destination: int, source: int, size: int) -> None:
        for new, old in zip(self._bytes(destination, size), self._bytes(source, size)):
            new[:] = old

    def _program_of(self, kernel: DeviceKernel) -> PreparedKernel:
        if kernel.op is None:
            raise XtirError(
                "the GPU executor needs the source, as an artifact has only the text of its kernels"
            )
        if kernel not in self._programs:
            self._programs[kernel] = PreparedKernel(kernel.op)
        return self._programs[kernel]

    def _passed(
        self, argument: DeviceSpan | int, parameter: SSAValue, program: PreparedKernel
    ) -> ThreadValues:
        if isinstance(argument, int):
            return np.array([argument], np.int64)
        data, valid = self._bytes(argument.address, argument.size)
        grain = program.grain.get(parameter, 1)
        memory = CheckedMemory.global_memory(argument.name, data, valid, grain, parameter in program.written)
        return Pointer(memory, START)

    def launch(
        self, kernel: DeviceKernel, sizes: Sequence[int], arguments: Sequence[DeviceSpan | int]
    ) -> None:
        grid = sizes[:3]
        block = sizes[3:6]
        shared_bytes = sizes[6]
        blocks = range(math.prod(grid))
        together = max(
            min(_THREADS_AT_ONCE // padded_size(block), _SHARED_AT_ONCE // max(shared_bytes, 1)), 1
        )
        traffic = self._traffic.setdefault(kernel, _KernelTraffic(kernel.name))
        with np.errstate(all="ignore"):
            program = self._program_of(kernel)
            passed = [self._passed(*pair, program) for pair in zip(arguments, program.arguments)]
            try:
                for first in blocks[::together]:
                    threads = Threads(grid, block, blocks[first : first + together])
                    Execution(program, threads, passed, shared_bytes, traffic.row).run()
            except Failed as failure:
                self._failed = f", in {failure}"

    def failing_thread(self) -> str:
        return self._failed

    def traffic(self, kernel: DeviceKernel, reset: bool) -> list[Traffic]:
        if kernel not in self._traffic:
            return []
        rows = list(self._traffic[kernel].rows.values())
        if reset:
            del self._traffic[kernel]
        return rows
