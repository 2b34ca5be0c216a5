"""Compiles for CUDA: kernels become PTX."""

from __future__ import annotations

from collections.abc import Sequence

from xdsl.dialects.builtin import ArrayAttr
from xdsl.dialects.func import FuncOp

from xtir.backends.cuda import ptx
from xtir.backends.cuda.convert import LAUNCH, TENSOR_MAPS, convert_kernel
from xtir.backends.cuda.device import CudaDevice
from xtir.backends.cuda.kernel import CudaKernel, mapped_tensors
from xtir.backends.gpu.backend import GpuBackend
from xtir.backends.llvm.abi import FAILURES
from xtir.backends.llvm.text import declarations, llvm_text
from xtir.backends.runtime.devices.device import Device, open_device
from xtir.backends.runtime.devices.kernel import DeviceKernel, StoredKernel
from xtir.backends.runtime.failures import failures_of
from xtir.dialects.core.indexed import ExprsAttr
from xtir.dialects.ir import from_attribute
from xtir.dialects.support.errors import XtirError
from xtir.dialects.support.target import Target


def cuda_kernel(source: FuncOp, target: Target, needs_libdevice: bool = True) -> CudaKernel:
    """`target` may be another kind of GPU, whose limits then hold."""
    op = convert_kernel(source, target)
    launch = op.attributes[LAUNCH]
    failures = op.attributes[FAILURES]
    assert isinstance(launch, ExprsAttr) and isinstance(failures, ArrayAttr)
    text = llvm_text([op, *declarations([op])])
    machine = target if target.kind == "cuda" else Target("cuda -arch=sm_80")
    code = ptx.generate([text], machine, needs_libdevice=needs_libdevice)
    name = source.sym_name.data
    mapped = mapped_tensors(from_attribute(op.attributes.get(TENSOR_MAPS, ArrayAttr([]))))
    fields = name, op.sym_name.data, target, launch, failures_of(failures)
    return CudaKernel(*fields, text=text, ptx=code, mapped=mapped)


class CudaBackend(GpuBackend):
    def kernel_of(self, source: FuncOp) -> DeviceKernel:
        return cuda_kernel(source, self.target)

    def restored(self, stored: StoredKernel) -> DeviceKernel:
        code = stored.code()
        fields = stored.name, stored.symbol, stored.target, stored.launch, stored.failures
        mapped = mapped_tensors(code.get("tensor_maps", []))
        return CudaKernel(*fields, text=code["text"], ptx=code["ptx"], mapped=mapped)

    def source_of(self, kernels: Sequence[DeviceKernel], format: str) -> str:
        if format not in ("", "ptx", "asm", "s", "ll"):
            raise XtirError(f'the source comes as "ptx" or "ll", not {format!r}')
        own = [kernel for kernel in kernels if isinstance(kernel, CudaKernel)]
        if len(own) == 1 and format != "ll":
            return own[0].ptx
        return ptx.generate([kernel.text for kernel in own], self.target, as_llvm=format == "ll")

    def device(self) -> Device:
        return open_device(CudaDevice, 0)
