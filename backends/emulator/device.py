"""The GPU executor as a device."""

from __future__ import annotations

import weakref
from collections.abc import Sequence

import numpy as np

from xtir.backends.cuda.kernel import CudaKernel
from xtir.backends.emulator.counters import KernelTraffic, Traffic
from xtir.backends.emulator.execution import Arguments, run_kernel
from xtir.backends.emulator.memory import CheckedMemory
from xtir.backends.emulator.program import Program
from xtir.backends.emulator.state import Failed
from xtir.backends.runtime.devices.device import Allocation, Device, DeviceSpan
from xtir.backends.runtime.devices.kernel import DeviceKernel
from xtir.dialects.executor.operations import Array
from xtir.dialects.support import dtypes
from xtir.dialects.support.errors import ExecutionError, XtirError


class _Storage:
    def __init__(self, size: int) -> None:
        self.data = dtypes.aligned_empty([size], dtypes.DTYPES["uint8"])
        self.data[:] = 0xFB
        self.valid = np.zeros(size, np.bool_)
        """Which bytes have been written."""


class EmulatedDevice(Device):
    kind = "emulated cuda"
    is_emulated = True

    def __init__(self, index: int) -> None:
        super().__init__(index)
        self._storage = weakref.WeakValueDictionary[int, _Storage]()
        self._programs = weakref.WeakKeyDictionary[DeviceKernel, Program]()
        self._traffic = weakref.WeakKeyDictionary[DeviceKernel, KernelTraffic]()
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

    def _program_of(self, kernel: DeviceKernel) -> Program:
        if kernel not in self._programs:
            runnable = kernel.stand_in or kernel
            if not isinstance(runnable, CudaKernel):
                raise XtirError("the GPU executor needs the source, as an artifact for OpenCL has no PTX")
            self._programs[kernel] = Program(runnable.ptx, runnable.symbol)
        return self._programs[kernel]

    def _arguments(
        self, kernel: DeviceKernel, sizes: Sequence[int], given: Sequence[DeviceSpan | int]
    ) -> Arguments:
        """The last buffer is the status word."""
        arguments = Arguments()
        words: list[int] = []
        for argument in given:
            if isinstance(argument, DeviceSpan):
                data, valid = self._bytes(argument.address, argument.size)
                memory = CheckedMemory.global_memory(argument.name, data, valid, argument.writes)
                arguments.status = memory
                argument = arguments.address_of(memory)
            words.append(argument)
        if isinstance(kernel, CudaKernel):
            arguments.values += kernel.tensor_maps(sizes, words)
        arguments.values += words
        return arguments

    def launch(
        self, kernel: DeviceKernel, sizes: Sequence[int], arguments: Sequence[DeviceSpan | int]
    ) -> None:
        traffic = self._traffic.setdefault(kernel, KernelTraffic(kernel.name))
        try:
            run_kernel(self._program_of(kernel), sizes, self._arguments(kernel, sizes, arguments), traffic)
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
