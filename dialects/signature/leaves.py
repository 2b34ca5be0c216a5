"""The tensors and numbers that a function takes and gives, and the Python values that fit each."""

from __future__ import annotations

import numbers
from dataclasses import dataclass
from typing import Literal

import numpy as np

from xtir.dialects.index import Expr, Var
from xtir.dialects.signature.arrays import RemoteArray, is_writeable
from xtir.dialects.support import dlpack
from xtir.dialects.support.caching import cached_property
from xtir.dialects.support.elements import DType

LARGEST_SIZE = (1 << 48) - 1
_LARGEST_WHOLE_FLOAT = 2**1023

Argument = np.ndarray | RemoteArray | int | float | tuple[int, ...]
"""The value of a leaf."""


OPEN = Var("?")
"""Stands for an extent of a result that only the running code finds."""


class Misfit(Exception):
    """Why a value does not fit a leaf, as the end of a sentence about it."""


@dataclass(frozen=True)
class Leaf:
    """A parameter or a result that is no tuple. A scalar is a PrimFunc's; sizes and shapes are Relax's."""

    name: str
    kind: Literal["tensor", "scalar", "size", "shape"]
    dtype: DType
    dims: tuple[Expr, ...]
    """The extents of a tensor, the value of a size or a shape, or the symbolic size that a scalar gives."""
    written: bool = False
    source: int | None = None
    """For a result, the written argument whose memory it has."""
    device: str = ""
    placement: tuple[int | None, ...] | None = None
    """For each axis of the function's mesh, the axis of the tensor that is split along it."""
    strided: bool = False
    """It takes an array that is not contiguous, and the call runs on a copy of that."""

    @cached_property
    def numpy(self) -> np.dtype:
        return self.dtype.numpy

    @property
    def is_tensor(self) -> bool:
        return self.kind == "tensor"

    @property
    def is_open(self) -> bool:
        return OPEN.expr in self.dims

    def dims_of(self, value: Argument) -> tuple[int, ...]:
        """The numbers that `dims` must equal."""
        if isinstance(value, np.ndarray | RemoteArray):
            return value.shape
        if isinstance(value, tuple):
            return value
        return (int(value),) if self.dims else ()

    def accept(self, value: object, may_copy: bool, on_device: bool) -> Argument:
        """`value` in the form that a call uses. Its shape is not checked here."""
        match self.kind:
            case "tensor":
                return self._tensor(value, may_copy, on_device)
            case "scalar":
                return self._scalar(_plain(value))
            case "size":
                return _sizes([_plain(value)], "a whole number", value)[0]
            case "shape":
                items = value.tolist() if isinstance(value, np.ndarray) else value
                if not isinstance(items, tuple | list):
                    items = [items]
                return _sizes(list(items), "a tuple of whole numbers", value)

    def _scalar(self, value: object) -> int | float:
        if isinstance(value, int | numbers.Integral):
            whole = int(value)
            if self.dtype.is_float and abs(whole) <= _LARGEST_WHOLE_FLOAT:
                return float(whole)
            low, high = self.dtype.limits
            if not low <= whole <= high:
                raise Misfit(f"does not fit in {self.dtype}")
            return whole
        if self.dtype.is_float and isinstance(value, float | numbers.Real):
            return float(value)
        raise Misfit(f"must be a scalar of type {self.dtype}, not {type(value).__name__}")

    def _tensor(self, value: object, may_copy: bool, on_device: bool) -> np.ndarray | RemoteArray:
        if isinstance(value, RemoteArray) and not on_device:
            raise Misfit("is on a GPU, and the function runs on the CPU; pass its .numpy()")
        if not isinstance(value, np.ndarray | RemoteArray):
            value = self._array_from(value, may_copy)
        if value.dtype is not self.numpy and value.dtype != self.numpy:
            raise Misfit(f"must have dtype {self.dtype}, but has dtype {value.dtype}")
        if self.written and not is_writeable(value):
            raise Misfit("is written, but the array is read-only")
        if isinstance(value, RemoteArray):
            return value
        if not value.flags.c_contiguous and (self.written or not may_copy):
            raise Misfit("must be contiguous in row-major order; use numpy.ascontiguousarray")
        return np.asarray(value, order="C")

    def _array_from(self, value: object, may_copy: bool) -> np.ndarray:
        if may_copy and isinstance(value, np.generic):
            return np.asarray(value)
        if may_copy and isinstance(value, int | float) and not self.dims and not self.dtype.is_stored:
            low, high = self.dtype.limits
            if not self.dtype.is_float and not (isinstance(value, int) and low <= value <= high):
                raise Misfit(f"is {value}, which is not a value of {self.dtype}")
            return self.array_of(self._scalar(value))
        if not dlpack.is_tensor(value):
            raise Misfit(f"must be a NumPy array or a DLPack tensor, not {type(value).__name__}")
        try:
            return dlpack.host_array(value)
        except BufferError as error:
            raise Misfit(f"cannot be used on the CPU: {error}") from None

    def array_of(self, value: Argument) -> np.ndarray:
        """A value on the host as compiled code takes it: an array with NumPy's own object for the dtype."""
        if isinstance(value, np.ndarray):
            return value if value.dtype is self.numpy else value.view(self.numpy)
        if isinstance(value, float) and abs(value) > self.dtype.limits[1]:
            with np.errstate(over="ignore"):
                return np.array(value, self.numpy)
        return np.array(value, self.numpy)

    def from_array(self, array: np.ndarray) -> Argument:
        """The inverse of `array_of`."""
        if self.kind == "tensor":
            return array
        if self.kind == "shape":
            return tuple(array.tolist())
        return array.item()


def _plain(value: object) -> object:
    """NumPy's scalars, and its arrays of no axes, as Python's numbers."""
    if isinstance(value, np.generic | np.ndarray) and not value.shape:
        return value.item()
    return value


def _sizes(items: list[object], wanted: str, given: object) -> tuple[int, ...]:
    sizes: list[int] = []
    for item in items:
        if not isinstance(item, int | numbers.Integral) or not 0 <= int(item) <= LARGEST_SIZE:
            raise Misfit(f"must be {wanted} from 0 to 2**48 - 1, not {given!r}")
        sizes.append(int(item))
    return tuple(sizes)
