"""The element types, with their TVM names and their NumPy counterparts. Calls need these without xDSL."""

from __future__ import annotations

import math
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any, Literal

from xtir.dialects.support.caching import cached_property
from xtir.dialects.support.errors import XtirError, did_you_mean

if TYPE_CHECKING:
    import numpy as np
    from xdsl.ir import Attribute

ALIGNMENT = 64


@dataclass(frozen=True, eq=False)
class DType:
    """An element type. As in `arith`, SSA values are signless: only buffers and parameters say `ui8`.

    One of the kind "stored" is for Relax tensors alone. Each element takes a byte, and kernels see a uint8.
    """

    name: str
    kind: Literal["bool", "int", "uint", "float", "stored"]
    bits: int

    @cached_property
    def value(self) -> Attribute:
        """The type of an SSA value."""
        from xdsl.dialects import builtin

        if self.is_float:
            return getattr(builtin, self.name.replace("float", "f"))
        return builtin.i1 if self is BOOL else builtin.IntegerType(self.in_kernels.bits)

    @cached_property
    def storage(self) -> Attribute:
        """The type of a buffer's element, or of a parameter."""
        from xdsl.dialects.builtin import IntegerType, Signedness

        if self.in_kernels.kind == "uint":
            return IntegerType(self.in_kernels.bits, Signedness.UNSIGNED)
        return self.value

    @property
    def bytes(self) -> int:
        return max(self.bits // 8, 1)

    @property
    def is_float(self) -> bool:
        return self.kind == "float"

    @property
    def is_stored(self) -> bool:
        return self.kind == "stored"

    @property
    def in_kernels(self) -> DType:
        return UINT8 if self.is_stored else self

    @property
    def spelling(self) -> str:
        """How the type of a Relax tensor names it."""
        return self.name if self.is_stored else str(self.storage)

    @property
    def limits(self) -> tuple[Any, Any]:
        """The lowest and highest finite values."""
        if self.is_float:
            return -_LARGEST[self.name], _LARGEST[self.name]
        if self.kind == "int":
            return -(1 << self.bits - 1), (1 << self.bits - 1) - 1
        return 0, (1 << self.bits) - 1

    def wrap(self, value: int) -> int:
        """The integer of this type that has the low bits of `value`."""
        low = self.limits[0]
        return (value - low) % (1 << self.bits) + low

    @property
    def numpy(self) -> np.dtype[Any]:
        import numpy as np

        if self.name == "bfloat16" or self.is_stored:
            import ml_dtypes

            return np.dtype(getattr(ml_dtypes, self.name))
        return np.dtype(self.name)

    def __str__(self) -> str:
        return self.name


_LARGEST = {
    "float16": 65504.0,
    "bfloat16": 3.3895313892515355e38,
    "float32": 3.4028234663852886e38,
    "float64": 1.7976931348623157e308,
}
_INTEGER_BITS = (8, 16, 32, 64)
_FLOAT_BITS = {"float16": 16, "bfloat16": 16, "float32": 32, "float64": 64}
DTYPES = {
    d.name: d
    for d in (
        DType("bool", "bool", 1),
        *(DType(f"int{bits}", "int", bits) for bits in _INTEGER_BITS),
        *(DType(f"uint{bits}", "uint", bits) for bits in _INTEGER_BITS),
        *(DType(name, "float", bits) for name, bits in _FLOAT_BITS.items()),
    )
}
BOOL = DTYPES["bool"]
UINT8 = DTYPES["uint8"]
INT8 = DTYPES["int8"]
INT16 = DTYPES["int16"]
INT32 = DTYPES["int32"]
INT64 = DTYPES["int64"]
BFLOAT16 = DTYPES["bfloat16"]
FLOAT32 = DTYPES["float32"]
FLOAT64 = DTYPES["float64"]
_STORED_BY_BITS = {
    8: ("float8_e4m3fn", "float8_e4m3fnuz", "float8_e5m2", "float8_e5m2fnuz", "float8_e8m0fnu"),
    6: ("float6_e2m3fn", "float6_e3m2fn"),
    4: ("float4_e2m1fn", "int4", "uint4"),
    2: ("int2", "uint2"),
}
STORED = {name: DType(name, "stored", bits) for bits, names in _STORED_BY_BITS.items() for name in names}


def of_tensors(name: object) -> DType:
    """As `named`, for a Relax tensor, which may also have a stored type."""
    return STORED.get(str(name)) or named(name)


def named(name: object) -> DType:
    """The type that TVM or NumPy calls `name`."""
    if str(name) in STORED:
        raise XtirError(f"only Relax tensors hold {name}; convert them with R.astype, or use uint8 here")
    if (found := DTYPES.get(str(name))) is None:
        hint = did_you_mean(str(name), DTYPES) or f"; the types are {', '.join(DTYPES)}"
        raise XtirError(f"unknown dtype {str(name)!r}{hint}")
    return found


def holds(wide: DType, narrow: DType) -> bool:
    """Whether both are integers or both floats, and each value of `narrow` is one of `wide`."""
    if wide.is_float or narrow.is_float:
        return wide is narrow or (wide.is_float and narrow.is_float and wide.bits > narrow.bits)
    return wide.limits[0] <= narrow.limits[0] and narrow.limits[1] <= wide.limits[1]


def aligned_empty(shape: Any, dtype: DType) -> np.ndarray[Any, Any]:
    """An uninitialized array that starts on a cache line."""
    import numpy as np

    size = math.prod(shape) * dtype.bytes
    memory = np.empty(size + ALIGNMENT, np.uint8)
    start = -memory.__array_interface__["data"][0] % ALIGNMENT
    return memory[start : start + size].view(dtype.numpy).reshape(shape)
