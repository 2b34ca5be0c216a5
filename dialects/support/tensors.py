"""The arrays that compiled functions return."""

from __future__ import annotations

from typing import Any, Self

import numpy as np

from xtir.dialects.support import dlpack
from xtir.dialects.support.errors import ArgumentError


class Tensor(np.ndarray):
    """A NumPy array with TVM's methods."""

    def numpy(self) -> np.ndarray:
        """A copy, as a plain array."""
        return np.array(self)

    def copyfrom(self, source_array: object) -> Self:
        source = dlpack.values_of(source_array)
        if source.shape != self.shape:
            raise ArgumentError(f"cannot copy an array of shape {source.shape} to one of shape {self.shape}")
        self[...] = source
        return self

    def copyto(self, target: Any) -> Any:
        """Copy it into another tensor, which is returned."""
        if not hasattr(target, "copyfrom"):
            raise ArgumentError(
                "copyto takes a tensor; for a copy on a device, use runtime.tensor(x, device)"
            )
        return target.copyfrom(self)

    def __dlpack__(self, **options: Any) -> Any:
        """NumPy by itself does not export bfloat16 or float8."""
        if self.dtype.name not in dlpack.FOREIGN_CODES:
            return super().__dlpack__(**options)
        array = self.copy() if options.get("copy") else self
        address = array.ctypes.data
        place = (dlpack.CPU, 0)
        shared = dlpack.SharedTensor(
            address, array.shape, array.strides, array.dtype, place, array.flags.writeable, array
        )
        return dlpack.capsule_of(shared)

    def __array_wrap__(self, array: Any, context: Any = None, return_scalar: bool = False) -> Any:  # pyright: ignore[reportIncompatibleMethodOverride]
        """What NumPy computes from one is a plain array or a scalar."""
        return array[()] if return_scalar else array
