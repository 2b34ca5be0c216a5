"""A compiled kernel for CUDA."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

from xtir.backends.cuda.tensor_maps import MappedTensor, TensorMap
from xtir.backends.runtime.devices.kernel import DeviceKernel

_LAUNCH_SIZES = 7


def mapped_tensors(stored: Any) -> list[MappedTensor]:
    """From lists of their fields."""
    return [MappedTensor(*fields) for fields in stored]


@dataclass(eq=False, kw_only=True)
class CudaKernel(DeviceKernel):
    text: str
    """LLVM IR, before it is optimized."""
    ptx: str
    mapped: Sequence[MappedTensor] = ()

    def code(self) -> dict[str, Any]:
        return {"text": self.text, "ptx": self.ptx, "tensor_maps": [list(each) for each in self.mapped]}

    def tensor_maps(self, sizes: Sequence[int], words: Sequence[int]) -> list[TensorMap]:
        """The first parameters of a launch, whose others are `words`."""
        extents = iter(sizes[_LAUNCH_SIZES:])
        return [each.at(words[each.argument], [next(extents) for _ in each.box]) for each in self.mapped]
