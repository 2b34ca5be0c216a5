"""TVM's run-time conveniences. Kernels take NumPy arrays and DLPack tensors directly."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Any

import numpy as np

from xtir.backends.runtime.executable import Executable
from xtir.backends.runtime.tensors import Tensor
from xtir.compiler import load as load_module
from xtir.dialects import dtypes
from xtir.dialects.dtypes import aligned_empty
from xtir.dialects.symbols import load_library

__all__ = ["Device", "Executable", "Tensor", "cpu", "empty", "load_library", "load_module", "tensor"]


@dataclass(frozen=True)
class Device:
    kind: str
    index: int


def cpu(dev_id: int = 0) -> Device:
    return Device("cpu", dev_id)


def empty(shape: Any, dtype: Any = "float32", device: Device | None = None) -> Tensor:
    """An uninitialized array that starts on a cache line, which makes vector code a little faster."""
    type = dtypes.named(dtype if isinstance(dtype, str) else np.dtype(dtype))
    return aligned_empty(np.atleast_1d(shape).astype(int).tolist(), type).view(Tensor)


def tensor(array: Any, device: Device | None = None) -> Tensor:
    """An aligned copy of `array`."""
    source = np.asarray(array)
    copy = empty(source.shape, source.dtype)
    copy[...] = source
    return copy
