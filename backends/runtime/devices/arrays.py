"""Arrays on a device: xtir's own, and those of other libraries, which are used in place."""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import Any

import numpy as np
from numpy.typing import DTypeLike

from xtir.backends.runtime.devices.device import LEGACY_STREAM, Device
from xtir.dialects.signature import RemoteArray, source_of_copy
from xtir.dialects.support import dlpack
from xtir.dialects.support.errors import ArgumentError

_NO_ORDER = -1
"""The stream by which a consumer of DLPack asks for no synchronization."""


def as_bytes(array: np.ndarray) -> np.ndarray:
    return np.asarray(array).reshape(-1).view(np.uint8)


class DeviceArray(RemoteArray):
    """A contiguous array on a GPU. PyTorch, CuPy and JAX take it with no copy."""

    def __init__(
        self,
        device: Device,
        address: int,
        shape: Sequence[int],
        dtype: DTypeLike,
        owner: object,
        writeable: bool = True,
    ) -> None:
        super().__init__(address, tuple(shape), np.dtype(dtype), writeable)
        self.device = device
        self.owner = owner

    @staticmethod
    def empty(device: Device, shape: Sequence[int], dtype: DTypeLike) -> DeviceArray:
        memory = device.allocate(math.prod(shape) * np.dtype(dtype).itemsize)
        return DeviceArray(device, memory.address, shape, dtype, memory.owner)

    def reshape(self, shape: Sequence[int]) -> DeviceArray:
        if math.prod(shape) != math.prod(self.shape):
            raise ArgumentError(f"an array of shape {self.shape} cannot have the shape {tuple(shape)}")
        return DeviceArray(self.device, self.address, shape, self.dtype, self.owner, self.writeable)

    def copyfrom(self, source: object) -> DeviceArray:
        array = np.asarray(source_of_copy(source), order="C")
        if (array.shape, array.dtype) != (self.shape, self.dtype):
            raise ArgumentError(f"{self!r} cannot take the values of {array.dtype} of shape {array.shape}")
        if array.size:
            self.device.upload(self.address, as_bytes(array))
        return self

    def numpy(self) -> np.ndarray:
        """A copy on the host."""
        array = np.empty(self.shape, self.dtype)
        if array.size:
            self.device.download(self.address, as_bytes(array))
        return array

    def __array__(self, dtype: DTypeLike | None = None, copy: bool | None = None) -> np.ndarray:
        if copy is False:
            raise ValueError("an array on a GPU can only be copied to the host")
        return self.numpy().astype(dtype or self.dtype, copy=False)

    def __repr__(self) -> str:
        return f"<{self.dtype} array of shape {self.shape} on {self.device}>"

    @property
    def __cuda_array_interface__(self) -> dict[str, Any]:
        if self.device.kind != "cuda":
            raise AttributeError(f"an array on {self.device} has no __cuda_array_interface__")
        place = (self.address if self.nbytes else 0, not self.writeable)
        stream = self.device.stream_handle
        self.device.mark_exported(self.address)
        return {
            "version": 3,
            "shape": self.shape,
            "typestr": self.dtype.str,
            "data": place,
            "strides": None,
            "stream": stream,
        }

    def __dlpack_device__(self) -> tuple[int, int]:
        if self.device.kind == "cuda":
            return dlpack.CUDA, self.device.index
        return dlpack.CPU, 0

    def __dlpack__(self, *, stream: int | None = None, copy: bool | None = None, **_: object) -> object:
        if self.device.kind == "opencl":
            raise BufferError("an array of OpenCL has no address to share; copy it with .numpy()")
        if copy:
            raise BufferError("xtir exports its arrays without a copy")
        if stream != _NO_ORDER and (stream or LEGACY_STREAM) != self.device.stream_handle:
            self.device.sync()
        self.device.mark_exported(self.address)
        place = self.__dlpack_device__()
        return dlpack.capsule_of(
            dlpack.SharedTensor(self.address, self.shape, None, self.dtype, place, self.writeable, self)
        )


def _require_contiguous(shape: Sequence[int], strides: Sequence[int] | None, unit: int) -> None:
    if not strides or 0 in shape:
        return
    for axis, extent in enumerate(shape):
        if extent > 1 and strides[axis] != unit * math.prod(shape[axis + 1 :]):
            raise ArgumentError(
                "an array on a GPU must be contiguous in row-major order; call its .contiguous()"
            )


def _require_on(device: Device, kind: str, index: int) -> None:
    if (kind, index) != (device.kind, device.index):
        raise ArgumentError(f"an array is on {kind}({index}), and the function runs on {device}")


def _adopt_tensor(value: object, device: Device) -> object:
    kind, index = dlpack.device_of(value)
    if kind not in (dlpack.CUDA, dlpack.CUDA_MANAGED):
        return value
    _require_on(device, "cuda", index)
    tensor = dlpack.read(value, stream=device.stream_handle)
    _require_contiguous(tensor.shape, tensor.strides, tensor.dtype.itemsize)
    return DeviceArray(device, tensor.address, tensor.shape, tensor.dtype, tensor.owner, tensor.writeable)


def _adopt_by_interface(owner: object, interface: dict[str, Any], device: Device) -> DeviceArray:
    _require_on(device, "cuda", device.index)
    dtype = np.dtype(interface["typestr"])
    address, read_only = interface["data"]
    _require_contiguous(interface["shape"], interface.get("strides"), dtype.itemsize)
    names_its_stream = interface.get("version", 0) >= 3
    if not names_its_stream or interface.get("stream") not in (None, device.stream_handle):
        device.sync(everything=True)
    return DeviceArray(device, int(address), interface["shape"], dtype, owner, not read_only)


def adopt(value: object, device: Device) -> object:
    """An array of a GPU as a `DeviceArray`, ordered after what produces it. Any other value stays."""
    if isinstance(value, np.ndarray | int | float):
        return value
    if isinstance(value, DeviceArray):
        _require_on(device, value.device.kind, value.device.index)
        return value
    if dlpack.is_tensor(value):
        try:
            return _adopt_tensor(value, device)
        except BufferError as error:
            raise ArgumentError(f"an array cannot be used in place on the GPU: {error}") from None
    if (interface := getattr(value, "__cuda_array_interface__", None)) is not None:
        return _adopt_by_interface(value, interface, device)
    return value
