"""Compiles for the GPU executor, which runs the PTX of any GPU's kernels."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import NoReturn

from xdsl.dialects.func import FuncOp

from xtir.backends.cuda.backend import cuda_kernel
from xtir.backends.emulator.device import EmulatedDevice
from xtir.backends.gpu.backend import GpuBackend
from xtir.backends.runtime.devices.device import Device, open_device
from xtir.backends.runtime.devices.kernel import DeviceKernel, StoredKernel
from xtir.dialects.support.errors import XtirError


@dataclass(frozen=True)
class EmulatorBackend(GpuBackend):
    emulated: GpuBackend
    """The target's own back end, whose code is still shown and exported."""

    def __reduce__(self) -> NoReturn:
        raise XtirError("code for the GPU executor cannot be pickled; compile it in each process")

    def kernel_of(self, source: FuncOp) -> DeviceKernel:
        """Textures are buffers in PTX."""
        kernel = cuda_kernel(source, self.target, needs_libdevice=False)
        if self.target.kind == "cuda":
            return kernel
        own = self.emulated.kernel_of(source)
        return replace(own, launch=kernel.launch, failures=kernel.failures, stand_in=kernel)

    def restored(self, stored: StoredKernel) -> DeviceKernel:
        return self.emulated.restored(stored)

    def source_of(self, kernels: Sequence[DeviceKernel], format: str) -> str:
        return self.emulated.source_of(kernels, format)

    def device(self) -> Device:
        return open_device(EmulatedDevice, 0)
