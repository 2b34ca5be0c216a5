"""TVM's run-time conveniences. Kernels take NumPy arrays and DLPack tensors directly."""

from __future__ import annotations

import operator
from collections.abc import Iterable
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import ArrayLike, DTypeLike

from xtir.backends.runtime.devices.arrays import DeviceArray
from xtir.backends.runtime.devices.device import Device as Gpu
from xtir.backends.runtime.devices.device import open_device
from xtir.backends.runtime.executable import Executable
from xtir.dialects.signature import source_of_copy
from xtir.dialects.support import dlpack, elements
from xtir.dialects.support.elements import aligned_empty
from xtir.dialects.support.errors import XtirError
from xtir.dialects.support.libraries import load_library
from xtir.dialects.support.tensors import Tensor
from xtir.loading import load as load_module

__all__ = [
    "Device",
    "Executable",
    "Module",
    "ShapeTuple",
    "Tensor",
    "cpu",
    "cuda",
    "device",
    "empty",
    "from_dlpack",
    "load_library",
    "load_module",
    "opencl",
    "tensor",
]


@dataclass(frozen=True)
class Device:
    kind: str
    index: int
    exist = True

    @property
    def type(self) -> str:
        return self.kind

    def sync(self) -> None:
        """A call on the CPU is done when it returns, so there is never anything to wait for."""


Module = Executable


def ShapeTuple(values: Iterable[int]) -> tuple[int, ...]:
    """The argument for a parameter of type `R.Shape`."""
    return tuple(map(operator.index, values))


def cpu(dev_id: int = 0) -> Device:
    return Device("cpu", dev_id)


def cuda(dev_id: int = 0, *, emulate: bool = False) -> Gpu:
    """A GPU, or with `emulate` the GPU executor. `.exist` tells whether it can be used."""
    from xtir.backends.cuda.device import CudaDevice
    from xtir.backends.emulator.device import EmulatedDevice

    return open_device(EmulatedDevice if emulate else CudaDevice, int(dev_id))


def opencl(dev_id: int = 0) -> Gpu:
    """An OpenCL device. They are numbered through all platforms, the GPUs first."""
    from xtir.backends.opencl.device import OpenCLDevice

    return open_device(OpenCLDevice, int(dev_id))


def device(device_type: str | Device | Gpu, index: int | None = None) -> Device | Gpu:
    """A device by its name, such as "cpu", "llvm" or "cuda:1"."""
    if not isinstance(device_type, str):
        return device_type
    kind, _, number = device_type.partition(":")
    openers = {"cpu": cpu, "llvm": cpu, "cuda": cuda, "opencl": opencl}
    if kind not in openers or not (number or "0").isdecimal():
        raise XtirError(f'a device is "cpu", "cuda" or "opencl", perhaps with ":1"; not {device_type!r}')
    return openers[kind](int(number or index or 0))


def from_dlpack(ext_tensor: object) -> Tensor:
    """A tensor that shares the memory of another library's tensor on the host."""
    return dlpack.host_array(ext_tensor).view(Tensor)


def empty(shape: ArrayLike, dtype: DTypeLike = "float32", device: Device | Gpu | None = None) -> Any:
    """An uninitialized array. On the host it starts on a cache line, which helps vector code."""
    type = elements.of_tensors(dtype if isinstance(dtype, str) else np.dtype(dtype))
    extents = np.atleast_1d(shape).astype(int).tolist()
    if device is None or isinstance(device, Device):
        return aligned_empty(extents, type).view(Tensor)
    return DeviceArray.empty(device, extents, type.numpy)


def tensor(array: object, device: Device | Gpu | None = None) -> Any:
    """An aligned copy of `array`, on the host or on a GPU."""
    source = source_of_copy(array)
    copy = empty(source.shape, source.dtype, device)
    if not isinstance(copy, Tensor):
        return copy.copyfrom(source)
    copy[...] = source
    return copy
