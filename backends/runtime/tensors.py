"""The arrays that compiled functions return."""

from __future__ import annotations

from typing import Any

import numpy as np

from xtir.dialects.support import dlpack


class Tensor(np.ndarray):
    """A NumPy array with TVM's `numpy` method."""

    def numpy(self) -> np.ndarray:
        """A copy, as a plain array."""
        return np.array(self)

    def __dlpack__(self, **options: Any) -> Any:
        """NumPy by itself does not export bfloat16."""
        if self.dtype.name != "bfloat16":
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
