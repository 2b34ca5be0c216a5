"""The operators of `topi` on images."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

from xtir.script.te import Tensor
from xtir.script.te_operators import apply


def resize2d(
    data: Tensor,
    roi: Sequence[float],
    size: Sequence[Any],
    layout: str = "NCHW",
    method: str = "linear",
    coordinate_transformation_mode: str = "half_pixel",
    rounding_method: str = "",
    bicubic_alpha: float = -0.75,
    bicubic_exclude: int = 0,
    extrapolation_value: float = 0.0,
    out_dtype: str | None = None,
) -> Tensor:
    usual_rounding = "round" if coordinate_transformation_mode == "align_corners" else "floor"
    return apply(
        "image.resize2d",
        data,
        size=size,
        roi=roi,
        layout=layout,
        method=method,
        coordinate_transformation_mode=coordinate_transformation_mode,
        rounding_method=rounding_method or usual_rounding,
        cubic_alpha=bicubic_alpha,
        cubic_exclude=bicubic_exclude,
        extrapolation_value=extrapolation_value,
        out_dtype=out_dtype,
    )
