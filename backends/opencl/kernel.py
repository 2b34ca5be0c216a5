"""A compiled kernel for OpenCL."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Any, NamedTuple

from xtir.backends.runtime.devices.kernel import DeviceKernel


class Image(NamedTuple):
    width: int
    dtype: str
    is_written: bool


@dataclass(eq=False)
class OpenCLKernel(DeviceKernel):
    head: list[str] = field(default_factory=list)
    """The pragmas and helpers that `body` needs."""
    body: str = ""
    images: list[Image | None] = field(default_factory=list)
    """For each argument, the image that it is."""
    extensions: list[str] = field(default_factory=list)
    overwrites: bool = False
    """Nothing needs the earlier contents of the images that it writes."""

    def __post_init__(self) -> None:
        """An artifact has a list for each image."""
        self.images = [Image(*image) if image else None for image in self.images]

    def code(self) -> dict[str, Any]:
        return {key: getattr(self, key) for key in ("head", "body", "images", "extensions", "overwrites")}

    @property
    def source(self) -> str:
        return program_of([self])


def program_of(kernels: Sequence[OpenCLKernel]) -> str:
    head = sorted({text for kernel in kernels for text in kernel.head})
    return "\n".join([*(f"{text}\n" for text in head), *(kernel.body for kernel in kernels)])
