"""The memory of a buffer, on the host and on a device."""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np

from xtir.backends.runtime.devices.arrays import DeviceArray, as_bytes
from xtir.backends.runtime.devices.device import Allocation, Device
from xtir.dialects.support import dtypes

_VECTOR_BYTES = 16


@dataclass(eq=False)
class Mirror:
    """Bytes that move to where they are needed. A side exists once it is used, and may be stale."""

    size: int
    host: np.ndarray | None = None
    remote: Allocation | None = None
    on_host: bool = False
    on_device: bool = False

    @staticmethod
    def of(array: np.ndarray | DeviceArray, device: Device) -> Mirror:
        if not isinstance(array, DeviceArray):
            return Mirror(array.nbytes, host=as_bytes(array), on_host=True)
        remote = Allocation(array.address, array.owner)
        if array.address % _VECTOR_BYTES and array.nbytes:  # kernels count on aligned vectors
            remote = device.allocate(array.nbytes)
            device.copy(remote.address, array.address, array.nbytes)
        return Mirror(array.nbytes, remote=remote, on_device=True)

    def address(self, device: Device, writes: bool) -> int:
        """That of the latest contents on the device."""
        if self.remote is None:
            self.remote = device.allocate(self.size)
        if self.on_host and not self.on_device and self.size:
            assert self.host is not None
            device.upload(self.remote.address, self.host)
        self.on_device = True
        if writes:
            self.on_host = False
        return self.remote.address

    def bytes(self, device: Device, writes: bool) -> np.ndarray:
        """The latest contents on the host."""
        if self.host is None:
            self.host = dtypes.aligned_empty([self.size], dtypes.DTYPES["uint8"])
        if self.on_device and not self.on_host and self.size:
            assert self.remote is not None
            device.download(self.remote.address, self.host)
        self.on_host = True
        if writes:
            self.on_device = False
        return self.host

    def read(self, device: Device, start: int, length: int) -> np.ndarray:
        """A copy of a few bytes, which leaves the rest where they are."""
        if self.on_host:
            return self.bytes(device, writes=False)[start : start + length].copy()
        data = np.empty(length, np.uint8)
        device.download(self.address(device, writes=False) + start, data)
        return data

    def deliver(self, array: np.ndarray | DeviceArray, device: Device) -> None:
        """Have the array that this was made `of` hold the latest contents."""
        if not isinstance(array, DeviceArray):
            self.bytes(device, writes=False)
        elif (address := self.address(device, writes=False)) != array.address:
            device.copy(array.address, address, self.size)

    def copy_to(self, array: np.ndarray | DeviceArray, device: Device) -> None:
        """Fill another array from its start."""
        if not array.nbytes:
            return
        if isinstance(array, DeviceArray):
            device.copy(array.address, self.address(device, writes=False), array.nbytes)
        else:
            as_bytes(array)[:] = self.bytes(device, writes=False)[: array.nbytes]
