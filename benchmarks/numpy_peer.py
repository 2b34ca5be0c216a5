"""The operators in NumPy at its best: every output and temporary is allocated beforehand."""

from __future__ import annotations

import math
from collections.abc import Callable
from functools import partial

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view
from workloads import EPSILON, Array, Workload, aligned

Call = Callable[[], object]


def _conv2d(x: Array, w: Array, y: Array, stride: int) -> Call:
    """Windows copied into columns, then one matmul."""
    batch, channels, size, _ = x.shape
    filters, _, window, _ = w.shape
    pad = window // 2
    weights = w.reshape(filters, -1)
    rows = y.reshape(batch, filters, -1)
    if window == stride == 1:
        return partial(np.matmul, weights, x.reshape(batch, channels, -1), out=rows)
    padded = x
    if pad:
        padded = aligned((batch, channels, size + 2 * pad, size + 2 * pad))
    windows = sliding_window_view(padded, (window, window), (2, 3))[:, :, ::stride, ::stride]
    windows = windows.transpose(0, 1, 4, 5, 2, 3)
    columns = aligned(windows.shape)

    def call() -> None:
        if pad:
            padded[:, :, pad:-pad, pad:-pad] = x
        np.copyto(columns, windows)
        np.matmul(weights, columns.reshape(batch, weights.shape[1], -1), out=rows)

    return call


def _softmax(x: Array, y: Array) -> Call:
    row = aligned((len(x), 1))

    def call() -> None:
        np.exp(np.subtract(x, x.max(1, keepdims=True, out=row), out=y), out=y)
        np.divide(y, y.sum(1, keepdims=True, out=row), out=y)

    return call


def _rms_norm(x: Array, w: Array, y: Array) -> Call:
    row = aligned((len(x),))

    def call() -> None:
        np.divide(np.vecdot(x, x, out=row), x.shape[1], out=row)
        np.reciprocal(np.sqrt(np.add(row, EPSILON, out=row), out=row), out=row)
        np.multiply(np.multiply(x, row[:, None], out=y), w, out=y)

    return call


def _gelu(x: Array, y: Array) -> Call:
    """NumPy has no erf. This is max(x, 0) - |x| erfc(|x| / sqrt 2) / 2, with erfc to within 1.5e-7."""
    size = aligned(x.shape)
    t = aligned(x.shape)

    def call() -> None:
        np.multiply(np.abs(x, out=size), 0.3275911 / math.sqrt(2), out=t)
        np.reciprocal(np.add(t, 1, out=t), out=t)
        np.multiply(t, 1.061405429 / 2, out=y)
        for coefficient in (-1.453152027, 1.421413741, -0.284496736, 0.254829592):
            np.multiply(np.add(y, coefficient / 2, out=y), t, out=y)
        np.exp(np.multiply(np.square(x, out=t), -0.5, out=t), out=t)
        np.multiply(np.multiply(y, t, out=y), size, out=y)
        np.subtract(np.maximum(x, 0, out=t), y, out=y)

    return call


def prepare(workload: Workload, arrays: list[Array]) -> Call:
    first, second = arrays[:2]
    out = arrays[-1]
    match workload.operator:
        case "matmul_transposed":
            return partial(np.matmul, first, second.T, out=out)
        case "conv2d":
            return _conv2d(first, second, out, workload.sizes[-1])
        case "softmax":
            return _softmax(first, out)
        case "rms_norm":
            return _rms_norm(first, second, out)
        case "gelu":
            return _gelu(first, out)
        case "transpose":
            return partial(np.copyto, out, first.T)
    return partial(np.matmul, first, second, out=out)
