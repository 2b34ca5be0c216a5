"""A module that was compiled for a GPU, and its functions as Python callables."""

from __future__ import annotations

from collections.abc import Sequence
from functools import cache
from typing import Any

import numpy as np
from xdsl.dialects.func import FuncOp
from xdsl.ir import Attribute

from xtir.backends.cuda import ptx
from xtir.backends.cuda.device import CudaDevice
from xtir.backends.devices.arrays import DeviceArray
from xtir.backends.devices.device import Device
from xtir.backends.devices.driver import Driver, HostKernel, Memory
from xtir.backends.devices.streams import borrowed
from xtir.backends.emulator.counters import Traffic
from xtir.backends.emulator.device import EmulatedDevice
from xtir.backends.opencl.device import OpenCLDevice
from xtir.backends.opencl.kernel import OpenCLKernel, program_of
from xtir.backends.runtime import jit
from xtir.backends.runtime.binary import Binary
from xtir.backends.runtime.executable import Executable
from xtir.backends.runtime.graph import GraphInterface
from xtir.backends.runtime.tensors import Tensor
from xtir.backends.runtime.timers import Timers
from xtir.dialects import dtypes
from xtir.dialects.errors import XtirError
from xtir.dialects.relax.interface import assemble
from xtir.dialects.signature import Signature


@cache
def gpu(index: int, kind: str | None) -> Device:
    """With no `kind`, the GPU executor."""
    return {None: EmulatedDevice, "cuda": CudaDevice, "opencl": OpenCLDevice}[kind](index)


class DeviceFunction:
    """A `PrimFunc`. It takes arrays of the GPU in place, and copies those of the host there and back."""

    def __init__(self, name: str, header: FuncOp, written: Sequence[bool], driver: Driver) -> None:
        self.signature = Signature(header, written, remote=True)
        self._name, self._driver, self._header = name, driver, header

    def __call__(self, *arguments: Any) -> None:
        device, parameters = self._driver.device, self.signature.parameters
        with device.current(), borrowed(arguments, device) as adopted:
            values, sizes = self.signature.check(adopted)
            given: dict[Any, Any] = {size.value: np.int64(value) for size, value in sizes.items()}
            for parameter, value in zip(parameters, values):
                with np.errstate(over="ignore"):
                    type = dtypes.of(parameter.value.type).numpy if parameter.shape is None else None
                    given[parameter.value] = (
                        Memory.of(value, device) if type is None else _number(value, type)
                    )
            self._driver.call(self._name, [given[argument] for argument in self._header.args])
            for parameter, value in zip(parameters, values):
                if parameter.written:
                    given[parameter.value].deliver(value, device)


def _number(value: Any, type: np.dtype[Any]) -> Any:
    """The IR's integers are signless, and held as signed ones."""
    return np.array(value, type).view(f"i{type.itemsize}" if type.kind == "u" else type)[()]


class DeviceGraph(GraphInterface):
    """A Relax function. If any input is on the GPU, the results stay there; else they come to the host."""

    def __init__(self, name: str, header: Attribute, driver: Driver) -> None:
        super().__init__(name, header)
        self._driver, self.interface.remote = driver, True

    def __call__(self, /, *arguments: Any, **named: Any) -> Any:
        device = self._driver.device
        with device.current(), borrowed([arguments, [*named.values()]], device) as (by_place, by_name):
            leaves = self.interface.collect(by_place, dict(zip(named, by_name)))
            known, sizes, shapes = self.solved(leaves)
            inputs = {n: Memory.of(leaf, device) for n, leaf in enumerate(leaves) if type(leaf) is not tuple}
            stays, results = any(isinstance(leaf, DeviceArray) for leaf in leaves), list[Any]()
            outputs: list[tuple[Memory, Any]] = []
            for (tensor, source), shape in zip(self.outputs, shapes):
                if source >= 0:
                    results.append(leaves[source].reshape(shape))
                    continue
                remote = stays and not tensor.device.startswith("llvm")
                results.append(
                    DeviceArray.empty(device, shape, tensor.dtype.numpy)
                    if remote
                    else self.empty(tensor, shape)
                )
                outputs.append((memory := Memory.of(results[-1], device), results[-1]))
                memory.on_host = False  # it has nothing to upload
            self._driver.call(
                self.interface.name, [*map(np.int64, sizes), *inputs.values(), *(m for m, _ in outputs)]
            )
            for memory, array in (*outputs, *((inputs[n], leaves[n]) for n in self.interface.updated)):
                memory.deliver(array, device)
        return assemble(
            self.result_type, (r if isinstance(r, DeviceArray) else r.view(Tensor) for r in results), known
        )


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
                on_cpu[name] = HostKernel(library.entry(symbol), failures[symbol], written)
        distinct = {(a.ctypes.data, a.nbytes): Memory.of(a, self.device) for a in binary.constants}
        constants: Any = {
            op: distinct[a.ctypes.data, a.nbytes] for op, a in zip(code.constant_ops(), binary.constants)
        }
        driver = Driver(self.device, code.hosts, code.kernels, code.aliases, on_cpu, constants)
        self._kernels = {
            name: DeviceFunction(name, entry.header, entry.written, driver)
            if isinstance(entry.header, FuncOp)
            else DeviceGraph(name, entry.header, driver)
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
