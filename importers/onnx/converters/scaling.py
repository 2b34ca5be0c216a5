"""The extent that a `Resize` makes of an axis, rounded as in float32 even if the axis is symbolic."""

from __future__ import annotations

from collections.abc import Sequence
from fractions import Fraction

import numpy as np

from xtir.dialects.index import Expr, const
from xtir.dialects.relax import sizes
from xtir.dialects.relax.operators.resizing import as_fraction, is_coarse
from xtir.dialects.support.errors import XtirError
from xtir.importers.common.shapes import expect
from xtir.importers.onnx.node import FIX_SHAPES, Size, Value
from xtir.script.ir_builder import relax as R
from xtir.script.ir_builder.sizes import to_size

_SIGNIFICAND_BITS = 24
"""Those of a float32."""
_LARGEST_SIMPLE_NUMERATOR = 64
"""A fraction with a numerator up to this stands for a scale over a useful range of extents."""


def float_extents(extents: Sequence[Size]) -> Value:
    return R.shape_to_tensor(extents).astype("float32")


def as_extents(vector: Value) -> list[Expr]:
    """New sizes, for the whole parts of floats that are known at run time."""
    found = R.bind_sizes(vector.astype("int64"), message="an extent of Resize")
    return [to_size(size) for size in found.ty.values]


def scaled_extent(size: Expr, scale: float) -> Expr:
    """The extent that a scale gives. As in ONNX Runtime, the product is a float32."""
    if not 1e-6 < scale < 1e6:
        raise XtirError(f"scales must lie between 1e-6 and 1e6, not {scale}")
    exact = Fraction(float(np.float32(scale)))
    if is_coarse(scale):
        return size * exact.numerator // exact.denominator
    if not size.terms:
        return const(int(np.float32(size.offset) * np.float32(scale)))
    simple = as_fraction(scale)
    # The products that the fraction makes whole must not fall short by more than rounding makes up.
    rounds_up_to_simple = simple - exact <= simple / (2 << _SIGNIFICAND_BITS)
    if simple.numerator > _LARGEST_SIMPLE_NUMERATOR or not rounds_up_to_simple:
        (extent,) = as_extents(float_extents([size]) * scale)
        return extent
    longest = (1 << (_SIGNIFICAND_BITS - 1)) // simple.numerator - 1
    expect(
        longest - size,
        f"Resize by {scale:g} needs {sizes.show(size)} to be at most {longest}; {FIX_SHAPES}",
    )
    return size * simple.numerator // simple.denominator
