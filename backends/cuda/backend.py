"""Compiles for CUDA: kernels become PTX."""

from __future__ import annotations

from collections.abc import Sequence

from xdsl.dialects.builtin import ArrayAttr
from xdsl.dialects.func import FuncOp

from xtir.backends.cuda import ptx
from xtir.backends.cuda.convert import LAUNCH, convert_kernel
from xtir.backends.cuda.device import CudaDevice
from xtir.backends.cuda.kernel import CudaKernel
from xtir.backends.gpu.backend import GpuBackend
from xtir.backends.llvm.abi import FAILURES
from xtir.backends.runtime.devices.device import Device, open_device
from xtir.backends.runtime.devices.kernel import DeviceKernel, StoredKernel
from xtir.backends.runtime.failures import failures_of
from xtir.dialects.core.indexed import ExprsAttr
from xtir.dialects.support.errors import XtirError
from xtir.dialects.support.target import Target


def nvvm_kernel(source: FuncOp, target: Target) -> CudaKernel:
    op = convert_kernel(source, target)
    launch = op.attributes[LAUNCH]
    failures = op.attributes[FAILURES]
    assert isinstance(launch, ExprsAttr) and isinstance(failures, ArrayAttr)
    return CudaKernel(source.sym_name.data, op.sym_name.data, target, launch, failures_of(failures), op)


class CudaBackend(GpuBackend):
    def kernel_of(self, source: FuncOp) -> DeviceKernel:
        kernel = nvvm_kernel(source, self.target)
        kernel.code()  # so that compiling, and not the first call, takes this time and finds any fault
        return kernel

    def restored(self, stored: StoredKernel) -> DeviceKernel:
        kernel = CudaKernel(stored.name, stored.symbol, stored.target, stored.launch, stored.failures)
        kernel.text = stored.code()["text"]
        kernel.ptx = stored.code()["ptx"]
        return kernel

    def source_of(self, kernels: Sequence[DeviceKernel], format: str) -> str:
        if format not in ("", "ptx", "asm", "s", "ll"):
            raise XtirError(f'the source comes as "ptx" or "ll", not {format!r}')
        texts = [kernel.text for kernel in kernels if isinstance(kernel, CudaKernel)]
        return ptx.generate(texts, self.target, as_llvm=format == "ll")

    def device(self) -> Device:
        return open_device(CudaDevice, 0)
