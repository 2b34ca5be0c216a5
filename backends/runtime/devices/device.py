"""What the driver asks of a device."""

from __future__ import annotations

import math
import threading
from abc import ABC, abstractmethod
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from functools import cache
from typing import TYPE_CHECKING, Any, ClassVar, NamedTuple

import numpy as np

if TYPE_CHECKING:
    from xtir.backends.runtime.devices.kernel import DeviceKernel

LEGACY_STREAM = 1
"""How DLPack and `__cuda_array_interface__` name the default stream."""
_SMALLEST_BLOCK = 512


class Allocation(NamedTuple):
    """Memory that lives as long as `owner` does."""

    address: int
    owner: object


class DeviceSpan(NamedTuple):
    """A buffer as an argument of a kernel."""

    address: int
    size: int
    name: str
    writes: bool = True


class Device(ABC):
    """Copies to and from the host are done when they return, and take bytes. All else is queued in order."""

    kind: ClassVar[str]
    is_emulated: ClassVar[bool] = False

    def __init__(self, index: int) -> None:
        self.index = index
        self.lock = threading.RLock()

    def __repr__(self) -> str:
        return f"{self.kind}({self.index})"

    @property
    def exist(self) -> bool:
        """Whether it can be used."""
        return True

    @property
    def stream_handle(self) -> int:
        return LEGACY_STREAM

    @contextmanager
    def current(self) -> Iterator[None]:
        """Around the work of one call. One thread has the device at a time."""
        with self.lock:
            yield

    @abstractmethod
    def sync(self, everything: bool = False) -> None:
        """Wait for what is queued; with `everything`, on other libraries' streams too."""

    def mark_exported(self, address: int) -> None:  # noqa: B027
        """Another library has the array at `address`, and may queue work on it on any stream."""

    def is_exported(self, address: int) -> bool:
        return False

    def empty_cache(self) -> None:  # noqa: B027
        """Release the memory that is kept for new arrays."""

    @staticmethod
    def block_size(size: int, most: float = math.inf) -> int:
        """One of eight sizes for each power of two, so that a block serves again when shapes vary."""
        power = 1 << size.bit_length()
        step = max(power // 16, _SMALLEST_BLOCK)
        steps = max((size + step - 1) // step, 1)
        return int(min(steps * step, most))

    @abstractmethod
    def allocate(self, size: int) -> Allocation: ...

    @abstractmethod
    def upload(self, address: int, data: np.ndarray) -> None: ...

    @abstractmethod
    def download(self, address: int, data: np.ndarray) -> None: ...

    @abstractmethod
    def copy(self, destination: int, source: int, size: int) -> None: ...

    @abstractmethod
    def launch(
        self, kernel: DeviceKernel, sizes: Sequence[int], arguments: Sequence[DeviceSpan | int]
    ) -> None:
        """Inside `current`. `sizes` are the grid, the block and the bytes of shared memory."""

    def failing_thread(self) -> str:
        """Which thread set the status of the last launch, as the end of a message, if that is known."""
        return ""

    def traffic(self, kernel: DeviceKernel, reset: bool) -> list[Any]:
        """What it has counted of a kernel's accesses to memory."""
        return []


@cache
def open_device(kind: type[Device], index: int) -> Device:
    """A process has one object for each device."""
    return kind(index)
