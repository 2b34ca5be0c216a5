"""A compiled kernel for OpenCL."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Any

from xtir.backends.runtime.devices.kernel import DeviceKernel


@dataclass(eq=False)
class OpenCLKernel(DeviceKernel):
    head: list[str] = field(default_factory=list)
    """The pragmas and helpers that `body` needs."""
    body: str = ""
    images: list[Any] = field(default_factory=list)
    """For each argument that is an image: its width, its dtype, and whether it is written."""
    extensions: list[str] = field(default_factory=list)
    overwrites: bool = False
    """Nothing needs the earlier contents of the images that it writes."""

    def code(self) -> dict[str, Any]:
        return {key: getattr(self, key) for key in ("head", "body", "images", "extensions", "overwrites")}

    @property
    def source(self) -> str:
        return program_of([self])


def program_of(kernels: Sequence[OpenCLKernel]) -> str:
    head = sorted({text for kernel in kernels for text in kernel.head})
    return "\n".join([*(f"{text}\n" for text in head), *(kernel.body for kernel in kernels)])
