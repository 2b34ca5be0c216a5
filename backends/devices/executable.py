"""A module that was compiled for a GPU, and its functions as Python callables."""

from __future__ import annotations

from functools import cache
from typing import Any

from xtir.backends.cuda import ptx
from xtir.backends.cuda.device import CudaDevice
from xtir.backends.devices.device import Device
from xtir.backends.devices.driver import Driver
from xtir.backends.devices.function import DeviceFunction
from xtir.backends.devices.mirror import Mirror
from xtir.backends.devices.steps import HostKernel
from xtir.backends.emulator.counters import Traffic
from xtir.backends.emulator.device import EmulatedDevice
from xtir.backends.opencl.device import OpenCLDevice
from xtir.backends.opencl.kernel import OpenCLKernel, program_of
from xtir.backends.runtime import jit
from xtir.backends.runtime.binary import Binary
from xtir.backends.runtime.executable import Executable
from xtir.backends.runtime.timers import Timers
from xtir.dialects.errors import XtirError


@cache
def gpu(index: int, kind: str | None) -> Device:
    """With no `kind`, the GPU executor."""
    return {None: EmulatedDevice, "cuda": CudaDevice, "opencl": OpenCLDevice}[kind](index)


class DeviceExecutable(Executable):
    """`device` is where it runs. The weights go there when they are first used, and stay."""

    def __init__(self, binary: Binary, emulate: bool = False, index: int = 0) -> None:
        code = binary.device
        assert code is not None
        self.binary, self.target = binary, binary.target
        self.device = gpu(index, None if emulate else binary.target.kind)
        self._timers, self._missing, on_cpu = Timers([]), None, dict[str, HostKernel]()
        if code.on_cpu:
            symbols = sorted({symbol for symbol, _ in code.on_cpu.values()})
            library = jit.Library([unit.program.object_code for unit in binary.units], symbols, {})
            failures = {symbol: table for unit in binary.units for symbol, table in unit.failures.items()}
            for name, (symbol, written) in code.on_cpu.items():
                on_cpu[name] = HostKernel(library.kernel(symbol), failures[symbol], written)
        distinct = {(a.ctypes.data, a.nbytes): Mirror.of(a, self.device) for a in binary.constants}
        constants: Any = {
            op: distinct[a.ctypes.data, a.nbytes] for op, a in zip(code.constant_ops(), binary.constants)
        }
        driver = Driver(self.device, code.hosts, code.kernels, code.aliases, on_cpu, constants)
        self._kernels = {
            name: DeviceFunction(entry.signature(name), name, driver)
            for name, entry in binary.entries.items()
        }
        self.kernels = list(code.kernels.values())
        """Each has its `name` and its `ptx`, or for OpenCL its `source`."""

    def on(self, device: Device) -> DeviceExecutable:
        """The same code on another GPU."""
        if device.kind != self.device.kind:
            raise XtirError(f"this code runs on {self.device}, and cannot move to {device}")
        return (
            self if device is self.device else DeviceExecutable(self.binary, device.is_emulated, device.index)
        )

    def wait(self) -> None:
        self.device.sync()

    def inspect_source(self, fmt: str = "") -> str:
        """The PTX of each kernel; with `fmt="ll"`, the optimized LLVM IR. For OpenCL it is their C."""
        if self.target.kind == "opencl":
            if fmt not in ("", "cl"):
                raise XtirError(f'the source comes as "cl", not {fmt!r}')
            return program_of([kernel for kernel in self.kernels if isinstance(kernel, OpenCLKernel)])
        if fmt not in ("", "ptx", "asm", "s", "ll"):
            raise XtirError(f'the source comes as "ptx" or "ll", not {fmt!r}')
        return ptx.generate([kernel.text for kernel in self.kernels], self.target, fmt == "ll")

    def traffic(self, reset: bool = False) -> list[Traffic]:
        if not isinstance(self.device, EmulatedDevice):
            return super().traffic()
        return [row for kernel in self.kernels for row in self.device.traffic(kernel, reset)]
