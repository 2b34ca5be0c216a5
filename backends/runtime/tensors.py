"""The arrays that compiled functions return."""

from __future__ import annotations

from typing import Any

import numpy as np


class Tensor(np.ndarray):
    """A NumPy array with TVM's `numpy` method."""

    def numpy(self) -> np.ndarray[Any, Any]:
        """A copy, as a plain array."""
        return np.array(self)

    def __array_wrap__(self, array: Any, context: Any = None, return_scalar: bool = False) -> Any:  # pyright: ignore[reportIncompatibleMethodOverride]
        """What NumPy computes from one is a plain array or a scalar."""
        return array[()] if return_scalar else array
