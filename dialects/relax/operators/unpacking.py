"""Reads the integers that are packed into bytes."""

from __future__ import annotations

from xtir.dialects.index import Expr
from xtir.dialects.relax import encodings
from xtir.dialects.relax.operator import operator
from xtir.dialects.relax.stages import Dim, Tensor, Term, axis_of, cast, compute, expect, replaced, require
from xtir.dialects.support.dtypes import INT32, UINT8


@operator()
def unpack_bits(x: Tensor, bits: int, length: Dim, axis: int = -1, signed: bool = False) -> Tensor:
    """The `length` integers along `axis` that are packed into the bytes `x`, low bits first, as int32."""
    require(x.dtype is UINT8, f"x must be uint8, but is {x.dtype}")
    require(bits in (1, 2, 4, 8), f"bits must be 1, 2, 4 or 8, not {bits}")
    axis = axis_of(x, axis)
    count = 8 // bits
    expect(x.shape[axis] * count - length, f"{x} has too few bytes on axis {axis} for that length")

    def element(*i: Expr) -> Term:
        byte = x[replaced(i, axis, i[axis] // count)]
        offset = cast(i[axis] % count * bits, INT32)
        return encodings.field(cast(byte, INT32), offset, bits, signed)

    return compute("unpack", replaced(x.shape, axis, length), INT32, element)
