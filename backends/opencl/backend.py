"""Compiles for OpenCL: kernels become C."""

from __future__ import annotations

from collections.abc import Sequence

from xdsl.dialects.func import FuncOp

from xtir.backends.gpu.backend import GpuBackend
from xtir.backends.opencl.convert import convert_kernel
from xtir.backends.opencl.device import OpenCLDevice
from xtir.backends.opencl.kernel import OpenCLKernel, program_of
from xtir.backends.runtime.devices.device import Device, open_device
from xtir.backends.runtime.devices.kernel import DeviceKernel, StoredKernel
from xtir.dialects.support.errors import XtirError


class OpenCLBackend(GpuBackend):
    def kernel_of(self, source: FuncOp) -> DeviceKernel:
        return convert_kernel(source, self.target)

    def restored(self, stored: StoredKernel) -> DeviceKernel:
        return OpenCLKernel(
            stored.name, stored.symbol, stored.target, stored.launch, stored.failures, **stored.code()
        )

    def source_of(self, kernels: Sequence[DeviceKernel], format: str) -> str:
        if format not in ("", "cl"):
            raise XtirError(f'the source comes as "cl", not {format!r}')
        return program_of([kernel for kernel in kernels if isinstance(kernel, OpenCLKernel)])

    def device(self) -> Device:
        return open_device(OpenCLDevice, 0)
