"""TVM's run-time conveniences. Kernels take NumPy arrays and DLPack tensors directly."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Any

import numpy as np

from xtir.backends.runtime.executable import Executable
from xtir.dialects import dtypes
from xtir.dialects.symbols import load_library

__all__ = ["Device", "Executable", "Tensor", "cpu", "empty", "load_library", "tensor"]

_ALIGNMENT = 64


@dataclass(frozen=True)
class Device:
    kind: str
    index: int


def cpu(dev_id: int = 0) -> Device:
    return Device("cpu", dev_id)


class Tensor(np.ndarray):
    """A NumPy array with TVM's `numpy` method."""

    def numpy(self) -> np.ndarray[Any, Any]:
        """A copy, as a plain array."""
        return np.array(self)


def empty(shape: Any, dtype: Any = "float32", device: Device | None = None) -> Tensor:
    """An uninitialized array that starts on a cache line, which makes vector code a little faster."""
    type = dtypes.named(dtype if isinstance(dtype, str) else np.dtype(dtype)).numpy
    size = int(np.prod(shape)) * type.itemsize
    memory = np.empty(size + _ALIGNMENT, np.uint8)
    start = -memory.ctypes.data % _ALIGNMENT
    return memory[start : start + size].view(type).reshape(shape).view(Tensor)


def tensor(array: Any, device: Device | None = None) -> Tensor:
    """An aligned copy of `array`."""
    source = np.asarray(array)
    copy = empty(source.shape, source.dtype)
    copy[...] = source
    return copy
