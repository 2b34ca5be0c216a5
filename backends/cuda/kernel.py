"""A compiled kernel for CUDA."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Any

from xtir.backends.runtime.devices.kernel import DeviceKernel


@dataclass(eq=False, kw_only=True)
class CudaKernel(DeviceKernel):
    text: str
    """LLVM IR, before it is optimized."""
    ptx: str

    def code(self) -> dict[str, Any]:
        return {"text": self.text, "ptx": self.ptx}
