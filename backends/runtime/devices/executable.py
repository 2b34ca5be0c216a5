"""A module that was compiled for a GPU."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any, Protocol

from xdsl.ir import Operation

from xtir.backends.runtime.binary import Binary
from xtir.backends.runtime.devices.device import Device
from xtir.backends.runtime.devices.driver import Driver
from xtir.backends.runtime.devices.function import DeviceFunction
from xtir.backends.runtime.devices.kernel import DeviceKernel
from xtir.backends.runtime.devices.mirror import Mirror
from xtir.backends.runtime.devices.steps import HostKernel
from xtir.backends.runtime.executable import Executable
from xtir.backends.runtime.function import CompiledFunction
from xtir.dialects.support.errors import XtirError


class DeviceBackend(Protocol):
    def source_of(self, kernels: Sequence[DeviceKernel], format: str) -> str: ...

    def load(self, binary: Binary) -> Executable: ...


class DeviceExecutable(Executable):
    """The weights go to the device when they are first used, and stay."""

    def __init__(self, binary: Binary, device: Device, backend: DeviceBackend) -> None:
        assert binary.device is not None
        self._code = binary.device
        self._backend = backend
        self._device = self.device = device
        self.kernels = list(self._code.kernels.values())
        """Each has its `name` and its `ptx`, or for OpenCL its `source`."""
        super().__init__(binary)

    def _loader(self) -> Callable[[Binary], Executable]:
        return self._backend.load

    def _beside(self, binary: Binary) -> Executable:
        return DeviceExecutable(binary, self._device, self._backend)

    def _load(self) -> dict[str, CompiledFunction]:
        driver = Driver(self._device, self._code, self._host_kernels(), self._constants())
        exports = self.binary.exports.items()
        return {name: DeviceFunction(export.signature, export.callee, driver) for name, export in exports}

    def _host_kernels(self) -> dict[str, HostKernel]:
        if not self._code.on_cpu:
            return {}
        library = self._library({symbol for symbol, _ in self._code.on_cpu.values()})
        failures = self.binary.failures
        kernels: dict[str, HostKernel] = {}
        for name, (symbol, written) in self._code.on_cpu.items():
            kernels[name] = HostKernel(library.kernel(symbol), failures[symbol], written)
        return kernels

    def _constants(self) -> dict[Operation, Mirror]:
        """A reshaped weight shares the memory of its source."""
        distinct: dict[tuple[int, int], Mirror] = {}
        constants: dict[Operation, Mirror] = {}
        for op, array in zip(self._code.constant_ops(), self.binary.constants):
            constants[op] = distinct.setdefault(
                (array.ctypes.data, array.nbytes), Mirror.of(array, self._device)
            )
        return constants

    def on(self, device: Device) -> DeviceExecutable:
        """The same code on another GPU."""
        if device.kind != self._device.kind:
            raise XtirError(f"this code runs on {self._device}, and cannot move to {device}")
        if device is self._device:
            return self
        return DeviceExecutable(self.binary, device, self._backend)

    def wait(self) -> None:
        self._device.sync()

    def inspect_source(self, fmt: str = "") -> str:
        """The PTX of each kernel; with `fmt="ll"`, the optimized LLVM IR. For OpenCL it is their C."""
        return self._backend.source_of(self.kernels, fmt)

    def traffic(self, reset: bool = False) -> list[Any]:
        if not self._device.is_emulated:
            return super().traffic()
        return [row for kernel in self.kernels for row in self._device.traffic(kernel, reset)]
