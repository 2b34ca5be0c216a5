"""The arrays that a call takes: NumPy's, and those in the memory of a device."""

from __future__ import annotations

import math

import numpy as np

from xtir.dialects.support import dlpack
from xtir.dialects.support.errors import ArgumentError


class RemoteArray:
    """A contiguous array in the memory of a device."""

    def __init__(self, address: int, shape: tuple[int, ...], dtype: np.dtype, writeable: bool) -> None:
        self.address = address
        self.shape = shape
        self.dtype = dtype
        self.writeable = writeable
        self.ndim = len(shape)
        self.nbytes = math.prod(shape) * dtype.itemsize


def is_writeable(array: np.ndarray | RemoteArray) -> bool:
    if isinstance(array, RemoteArray):
        return array.writeable
    return array.flags.writeable


def may_overlap(a: object, b: object) -> bool:
    if isinstance(a, RemoteArray) and isinstance(b, RemoteArray):
        return max(a.address, b.address) < min(a.address + a.nbytes, b.address + b.nbytes)
    if isinstance(a, np.ndarray) and isinstance(b, np.ndarray):
        return np.may_share_memory(a, b)
    return False


def source_of_copy(value: object) -> np.ndarray:
    """The values of an array, a DLPack tensor or nested lists."""
    if isinstance(value, RemoteArray):
        return np.asarray(value)
    try:
        return dlpack.values_of(value)
    except BufferError as error:
        raise ArgumentError(f"the tensor cannot be copied: {error}") from None
