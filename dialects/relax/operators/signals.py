"""Frames, windows and filters for spectra. Angles are computed in float64."""

from __future__ import annotations

import math

from xtir.dialects.index import ONE, Expr, maximum
from xtir.dialects.relax import sizes
from xtir.dialects.relax.operator import operator
from xtir.dialects.relax.stages import (
    Dim,
    F,
    Tensor,
    Term,
    Value,
    axis_of,
    cast,
    compute,
    expect,
    has_rank,
    holding,
    replaced,
)
from xtir.dialects.support.dtypes import FLOAT32, FLOAT64, DType


def _cosine(turns: Expr, parts: Expr) -> Term:
    """Of `turns / parts` of a circle. It is the sine of a small angle, so that its zeros are exact."""
    quarters = F.abs(cast(turns % parts * 4 - parts * 2, FLOAT64)) - cast(parts, FLOAT64)
    return F.sin(quarters / cast(parts, FLOAT64) * (math.pi / 2))


@operator()
def sliding_windows(data: Tensor, length: Dim, step: Dim, axis: int = -1) -> Tensor:
    """Replaces an axis by two: one for the windows that fit in it, and one for their elements."""
    axis = axis_of(data, axis)
    room = data.shape[axis] - length
    expect(step - 1, "the step must be at least 1")
    expect(length, "the length must not be negative")
    expect(room, f"{data} is shorter than a window")

    def element(*i: Expr) -> Term:
        return data[[*i[:axis], i[axis] * step + i[axis + 1], *i[axis + 2 :]]]

    count = room // sizes.simplified(maximum(step, ONE)) + 1
    return compute("windows", replaced(data.shape, axis, count, length), data.dtype, element)


@operator()
def cosine_window(
    window_size: Dim, coefficients: tuple[float, ...], periodic: bool = True, dtype: DType = FLOAT32
) -> Tensor:
    """The sum of each coefficient `k` times the cosine of `k` periods. Hann's window has 0.5 and -0.5."""
    period = sizes.simplified(maximum(window_size if periodic else window_size - 1, ONE))

    def element(i: Expr) -> Value:
        total = cast(0, FLOAT64)
        for harmonic, coefficient in enumerate(coefficients):
            total += _cosine(i * harmonic, period) * coefficient
        return total

    return compute("window", [window_size], dtype, element)


@operator()
def hamming_window(window_size: Dim, periodic: bool, alpha: float, beta: float, dtype: DType) -> Tensor:
    """A window of one element is 1."""
    window = cosine_window(window_size, (alpha, -beta), periodic, FLOAT64)
    return compute("hamming", [window_size], dtype, lambda i: F.Select(F.EQ(window_size, 1), 1, window[i]))


@operator()
def mel_weight_matrix(
    sample_rate: Tensor, lowest: Tensor, highest: Tensor, bands: Dim, dft_length: Dim, dtype: DType = FLOAT32
) -> Tensor:
    """A triangle over the frequencies of a one-sided spectrum for each band, with corners on whole bins."""
    for scalar in (sample_rate, lowest, highest):
        has_rank(scalar, 0)
        holding("numbers", scalar)

    def mel(hertz: Tensor) -> Term:
        """But for a factor."""
        return F.log1p(cast(hertz[()], FLOAT64) / 700)

    def corner(number: Expr) -> Term:
        step = (mel(highest) - mel(lowest)) / cast(bands + 2, FLOAT64)
        hertz = F.expm1(mel(lowest) + cast(number, FLOAT64) * step) * 700
        return F.floor(cast(dft_length + 1, FLOAT64) * hertz / cast(sample_rate[()], FLOAT64))

    corners = compute("corners", [bands + 2], FLOAT64, corner)

    def element(frequency: Expr, band: Expr) -> Term:
        left, peak, right = (corners[band + offset] for offset in range(3))
        place = cast(frequency, FLOAT64)
        slope = F.Select(place < peak, (place - left) / (peak - left), (right - place) / (right - peak))
        return F.Select(F.EQ(place, peak), 1, F.Select((left < place) & (place < right), slope, 0))

    return compute("mel", [dft_length // 2 + 1, bands], dtype, element)
