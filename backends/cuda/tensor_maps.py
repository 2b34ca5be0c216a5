"""The descriptions of tensors that bulk copies take, which the host makes for each launch."""

from __future__ import annotations

import ctypes
import itertools
import operator
from collections.abc import Sequence
from functools import cache, lru_cache
from typing import NamedTuple

from xtir.dialects.support.errors import ExecutionError

BYTES = 128
ALIGNMENT = 64
_LONGEST_AXIS = 2**31 - 1
_UNSIGNED_TYPES = {1: 0, 2: 1, 4: 2, 8: 4}
_SWIZZLES = {0: 0, 32: 1, 64: 2, 128: 3}
_FETCH_128_BYTES = 2
"""The driver's numbers for types by their bytes, for swizzles, and for how much the L2 cache fetches."""


class TensorMap(NamedTuple):
    """What `cuTensorMapEncodeTiled` is told. The innermost axis comes first."""

    address: int
    element_bytes: int
    shape: Sequence[int]
    strides: Sequence[int]
    """In bytes, for every axis."""
    box: Sequence[int]
    swizzle_bytes: int
    """0, 32, 64 or 128."""


class MappedTensor(NamedTuple):
    """What is known of a map when a kernel is compiled. The innermost axis comes last."""

    argument: int
    element_bytes: int
    box: Sequence[int]
    swizzle_bytes: int

    def at(self, address: int, shape: Sequence[int]) -> TensorMap:
        """The driver takes no empty axis. No element of an empty tensor is used."""
        if max(shape) > _LONGEST_AXIS:
            problem = f"a bulk copy takes axes of up to {_LONGEST_AXIS} elements, not {max(shape)}"
            raise ExecutionError(f'{problem}; compile for "cuda -arch=sm_90"')
        extents = tuple(max(extent, 1) for extent in reversed(shape))
        strides = tuple(itertools.accumulate(extents[:-1], operator.mul, initial=self.element_bytes))
        box = tuple(reversed(self.box))
        return TensorMap(address, self.element_bytes, extents, strides, box, self.swizzle_bytes)


@cache
def _encoder() -> ctypes._NamedFuncPointer:
    """pycuda has loaded the driver, but does not wrap this function."""
    return ctypes.CDLL("libcuda.so.1").cuTensorMapEncodeTiled


@lru_cache(maxsize=4096)
def encoded(map: TensorMap) -> bytes:
    """The kernel's argument."""
    rank = len(map.shape)
    memory = ctypes.create_string_buffer(BYTES + ALIGNMENT)
    start = -ctypes.addressof(memory) % ALIGNMENT
    status = _encoder()(
        ctypes.c_void_p(ctypes.addressof(memory) + start),
        _UNSIGNED_TYPES[map.element_bytes],
        rank,
        ctypes.c_void_p(map.address),
        (ctypes.c_uint64 * rank)(*map.shape),
        (ctypes.c_uint64 * rank)(*map.strides[1:]),
        (ctypes.c_uint32 * rank)(*map.box),
        (ctypes.c_uint32 * rank)(*[1] * rank),  # every element is taken
        0,  # no interleaving
        _SWIZZLES[map.swizzle_bytes],
        _FETCH_128_BYTES,
        0,  # zeros outside the tensor
    )
    if status:
        raise ExecutionError(f"the GPU's driver refuses a bulk copy's tensor, with the error {status}: {map}")
    return memory.raw[start : start + BYTES]
