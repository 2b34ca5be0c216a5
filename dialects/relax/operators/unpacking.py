"""Numbers of a few bits: reads those that are packed into bytes, and rounds floats to such."""

from __future__ import annotations

from xtir.dialects.index import Expr
from xtir.dialects.relax import encodings
from xtir.dialects.relax.operator import operator
from xtir.dialects.relax.stages import (
    Dim,
    Dims,
    F,
    Tensor,
    Term,
    accumulator,
    axis_of,
    cast,
    compute,
    expect,
    holding,
    reduction,
    replaced,
    require,
    same,
)
from xtir.dialects.support.dtypes import INT32, UINT8

LARGEST_CODE = 127
_SMALLEST_SCALE = 2.0**-126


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


def block_scales(x: Tensor, block_size: int) -> Tensor:
    """For each block along the last axis, the scale that makes its largest magnitude `LARGEST_CODE`."""

    def magnitude(i: Dims, steps: Dims) -> Term:
        return F.abs(x[(*i[:-1], i[-1] * block_size + steps[0])])

    wide = accumulator(x.dtype)
    shape = [*x.shape[:-1], x.shape[-1] // block_size]
    largest = reduction("largest", "max", shape, [block_size], wide, magnitude)
    return compute("block_scales", shape, wide, lambda *i: F.max(largest[i] / LARGEST_CODE, _SMALLEST_SCALE))


@operator()
def round_in_blocks(x: Tensor, block_size: int = 32) -> Tensor:
    """`x` as it would be after quantization to 8 bits, with a scale for each block along its last axis.

    Each element becomes a whole multiple of 1/127 of the largest magnitude in its block. A block with an
    infinity or a NaN becomes NaN. In float32, a matmul of this with quantized weights runs on integers.
    """
    dtype = holding("floats", x)
    require(x.ndim > 0, "x must have an axis")
    require(block_size > 0, f"block_size must be positive, not {block_size}")
    length = x.shape[-1]
    same(
        length, length // block_size * block_size, lambda: f"{x} does not end in whole blocks of {block_size}"
    )
    scales = block_scales(x, block_size)

    def rounded(*i: Expr) -> Term:
        scale = scales[(*i[:-1], i[-1] // block_size)]
        return F.round(x[i] / scale) * scale

    return compute("rounded", x.shape, dtype, rounded)
