"""Orders a call with the work that other libraries queue on its arrays, on streams of their own."""

from __future__ import annotations

import sys
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from typing import Any

from xtir.backends.runtime.devices.arrays import DeviceArray, adopt
from xtir.backends.runtime.devices.device import LEGACY_STREAM, Device
from xtir.dialects.support import dlpack


def _next_stream(value: Any, device: Device) -> int | None:
    """The stream on which the owner will use or free an array, if that is known. DLPack does not say."""
    if isinstance(value, DeviceArray):
        return None if device.is_exported(value.address) else device.stream_handle
    torch = sys.modules.get("torch")
    if torch is not None and isinstance(value, torch.Tensor):
        return torch.cuda.current_stream(device.index).cuda_stream or LEGACY_STREAM
    if dlpack.is_tensor(value):
        return None
    return value.__cuda_array_interface__.get("stream")


@contextmanager
def borrowed(given: Sequence[object], device: Device) -> Iterator[list[object]]:
    """The adopted leaves of a call, which is waited for if another stream may touch one of them next."""
    if any(isinstance(value, DeviceArray) and device.is_exported(value.address) for value in given):
        device.sync(everything=True)
    adopted = [adopt(value, device) for value in given]
    on_device = [value for value, array in zip(given, adopted) if isinstance(array, DeviceArray)]
    try:
        yield adopted
    finally:
        if any(_next_stream(value, device) != device.stream_handle for value in on_device):
            device.sync()
