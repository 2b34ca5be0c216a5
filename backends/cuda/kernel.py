"""A compiled kernel for CUDA."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Any

from xtir.backends.cuda import ptx
from xtir.backends.llvm.text import declarations, llvm_text
from xtir.backends.runtime.devices.kernel import DeviceKernel
from xtir.dialects.support.caching import cached_property


@dataclass(eq=False)
class CudaKernel(DeviceKernel):
    """Its texts are made on use, as the GPU executor needs neither."""

    @cached_property
    def text(self) -> str:
        assert self.op is not None
        return llvm_text([self.op, *declarations([self.op])])

    @cached_property
    def ptx(self) -> str:
        return ptx.generate([self.text], self.target)

    def code(self) -> dict[str, Any]:
        return {"text": self.text, "ptx": self.ptx}
