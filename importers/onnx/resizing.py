"""Converts `Resize` and `Upsample`."""

from __future__ import annotations

import math
from fractions import Fraction
from typing import Any

import numpy as np

from xtir.dialects.index import ZERO, Expr, const
from xtir.dialects.relax import sizes
from xtir.dialects.relax.operators.resizing import as_fraction, is_coarse
from xtir.dialects.support.errors import XtirError
from xtir.importers.onnx.node import Node, converts, shape
from xtir.importers.onnx.shapes import expect
from xtir.script.ir_builder import relax as R

_DIGITS = 24
"""Those of a float32."""
_LONGEST = 1 << 20
"""The rounding of a product is followed for symbolic extents below this, before and after."""
_SIMPLE = 64
"""A fraction with a numerator up to this stands for a scale over a useful range of extents."""
_METHODS = {"nearest": "nearest_neighbor", "linear": "linear", "cubic": "cubic"}
_MODES = ("half_pixel", "half_pixel_symmetric", "pytorch_half_pixel", "align_corners", "asymmetric")


def _rounded_product(size: Expr, scale: Fraction) -> Expr:
    """The floor of the product in float32, for a size and a product below `_LONGEST`.

    A product is rounded up to a whole number if half a unit in its last place is enough to reach it. That
    unit doubles at each power of two. So 1.05, which is a little less as a float32, makes 21 of 20, but 62
    of 60.
    """
    nudge = ZERO
    before = 0
    for exponent in range(_LONGEST.bit_length() - 1):
        first = math.ceil((1 << exponent) / scale)
        if first >= _LONGEST:
            break
        half_unit = (scale.denominator << exponent) >> _DIGITS  # in units of the scale's last place
        if not nudge.terms and _serves_below(first, scale, half_unit):
            nudge = const(half_unit)
        else:
            is_reached = (size - first) // _LONGEST + 1
            nudge += is_reached * (half_unit - before)
        before = half_unit
    return (size * scale.numerator + nudge) // scale.denominator


def _serves_below(stop: int, scale: Fraction, nudge: int) -> bool:
    """Whether one `nudge` gives the right extent for every size below `stop`."""
    extents = np.arange(stop, dtype="int64")
    wanted = np.floor(extents.astype("float32") * np.float32(float(scale)))
    return np.array_equal((extents * scale.numerator + nudge) // scale.denominator, wanted)


def _scaled(size: Expr, scale: float) -> Expr:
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
    if simple.numerator <= _SIMPLE and simple - exact <= simple / (2 << _DIGITS):
        longest = (1 << _DIGITS - 1) // simple.numerator - 1
        extent = size * simple.numerator // simple.denominator
    else:
        longest = math.ceil(_LONGEST / max(exact, 1)) - 1
        extent = _rounded_product(size, exact)
    expect(
        longest - size,
        f"Resize by {scale:g} needs {sizes.show(size)} to be at most {longest}; "
        "fix the shapes with shape_dict",
    )
    return extent


def _resized(node: Node) -> tuple[list[Any], list[float] | None]:
    """The shape of the result, and the scale of each axis if the coordinates follow those."""
    dims = shape(node.x)
    axes = node.attr("axes", range(len(dims)))
    given = node.values(2 if node.op_type == "Resize" and node.opset >= 11 else 1, "scales", [])
    node.refuse(any(isinstance(scale, Expr) for scale in given), "a scale that depends on symbolic sizes")
    extents = [_scaled(dims[axis], scale) for axis, scale in zip(axes, given)] or node.values(3, "sizes")
    policies = {"stretch": None, "not_larger": min, "not_smaller": max}
    if not given and (pick := node.choice("keep_aspect_ratio_policy", "stretch", policies)):
        node.refuse(
            any(const(size).terms for size in (*extents, *(dims[a] for a in axes))),
            "keeping the ratio of symbolic sizes",
        )
        given = [pick(size / dims[axis].offset for axis, size in zip(axes, extents))] * len(axes)
        extents = [math.floor(dims[axis].offset * given[0] + 0.5) for axis in axes]
    scales = [1.0] * len(dims)
    for axis, size, scale in zip(axes, extents, given or [1.0] * len(axes), strict=True):
        dims[axis] = size
        scales[axis] = scale
    return dims, scales if given else None


def _old_resize(x: Any, dims: list[Any], scales: list[float], method: str) -> Any:
    """Before opset 11, the nearest element is the next one on an axis that shrinks, and else the last."""
    if method == "nearest_neighbor" and min(scales) < 1:
        smaller = [new if scale < 1 else old for old, new, scale in zip(shape(x), dims, scales)]
        x = R.image.resize(x, smaller, [min(scale, 1.0) for scale in scales], method, "asymmetric", "ceil")
        scales = [max(scale, 1.0) for scale in scales]
        if max(scales) == 1:
            return x
    return R.image.resize(x, dims, scales, method, "asymmetric", "floor")


@converts("Resize", "Upsample")
def _resize(node: Node) -> Any:
    node.refuse(node.attr("antialias", 0), "antialias")
    dims, scales = _resized(node)
    method = node.choice("mode", "nearest", _METHODS)
    if scales is not None and (node.op_type == "Upsample" or node.opset < 11):
        return _old_resize(node.x, dims, scales, method)
    return R.image.resize(
        node.x,
        dims,
        scales,
        method,
        node.choice("coordinate_transformation_mode", "half_pixel", {mode: mode for mode in _MODES}),
        node.attr("nearest_mode", "round_prefer_floor"),
        node.attr("cubic_coeff_a", -0.75),
        node.attr("exclude_outside", 0),
    )
