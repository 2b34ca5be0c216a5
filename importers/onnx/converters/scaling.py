"""The extent that a `Resize` makes of an axis, rounded as in float32 even if the axis is symbolic."""

from __future__ import annotations

import math
from fractions import Fraction

import numpy as np

from xtir.dialects.index import ZERO, Expr, const
from xtir.dialects.relax import sizes
from xtir.dialects.relax.operators.resizing import as_fraction, is_coarse
from xtir.dialects.support.errors import XtirError
from xtir.importers.common.shapes import expect
from xtir.importers.onnx.node import FIX_SHAPES

_SIGNIFICAND_BITS = 24
"""Those of a float32."""
_LONGEST = 1 << 20
"""The rounding of a product is followed for symbolic extents below this, before and after."""
_LARGEST_SIMPLE_NUMERATOR = 64
"""A fraction with a numerator up to this stands for a scale over a useful range of extents."""


def _rounded_product(size: Expr, scale: Fraction) -> Expr:
    """The floor of the product in float32, for a size and a product below `_LONGEST`.

    A product is rounded up to a whole number if half a unit in its last place is enough to reach it. That
    unit doubles at each power of two. So 1.05, which is a little less as a float32, makes 21 of 20, but 62
    of 60.
    """
    nudge = ZERO
    previous_half_unit = 0
    for exponent in range(_LONGEST.bit_length() - 1):
        # The first size whose product reaches this power of two.
        first = math.ceil((1 << exponent) / scale)
        if first >= _LONGEST:
            break
        # In units of the scale's last place.
        half_unit = (scale.denominator << exponent) >> _SIGNIFICAND_BITS
        if not nudge.terms and _serves_below(first, scale, half_unit):
            nudge = const(half_unit)
        else:
            is_reached = (size - first) // _LONGEST + 1
            nudge += is_reached * (half_unit - previous_half_unit)
        previous_half_unit = half_unit
    return (size * scale.numerator + nudge) // scale.denominator


def _serves_below(stop: int, scale: Fraction, nudge: int) -> bool:
    """Whether one `nudge` gives the right extent for every size below `stop`."""
    extents = np.arange(stop, dtype="int64")
    wanted = np.floor(extents.astype("float32") * np.float32(float(scale)))
    return np.array_equal((extents * scale.numerator + nudge) // scale.denominator, wanted)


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
    if simple.numerator <= _LARGEST_SIMPLE_NUMERATOR and rounds_up_to_simple:
        longest = (1 << (_SIGNIFICAND_BITS - 1)) // simple.numerator - 1
        extent = size * simple.numerator // simple.denominator
    else:
        longest = math.ceil(_LONGEST / max(exact, 1)) - 1
        extent = _rounded_product(size, exact)
    expect(
        longest - size,
        f"Resize by {scale:g} needs {sizes.show(size)} to be at most {longest}; {FIX_SHAPES}",
    )
    return extent
