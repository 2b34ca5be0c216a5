"""What is measured: the operators' shapes, their seeded inputs and their float64 results."""

from __future__ import annotations

import math
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view

Array = np.ndarray[Any, Any]
Shape = tuple[int, ...]
EPSILON = 1e-5
"""That of `prim_funcs.rms_norm`."""
_ALIGNMENT = 64


def aligned(shape: Shape, fill: float | Array = 0) -> Array:
    """A float32 array that starts on a cache line."""
    size = math.prod(shape) * 4
    memory = np.empty(size + _ALIGNMENT, np.uint8)
    start = -memory.ctypes.data % _ALIGNMENT
    array = memory[start : start + size].view(np.float32).reshape(shape)
    array[...] = fill
    return array


@dataclass(frozen=True)
class Workload:
    """A function of prim_funcs.py, and its arguments."""

    operator: str
    sizes: Shape

    @property
    def name(self) -> str:
        if self.operator == "conv2d":
            batch, channels, filters, size, window, stride = self.sizes
            return f"conv2d {window}x{window}/{stride} {channels}->{filters} {batch}x{size}x{size}"
        return f"{self.operator} {'x'.join(map(str, self.sizes))}"

    @property
    def shapes(self) -> list[Shape]:
        """Those of the inputs, then that of the output."""
        match self.operator, self.sizes:
            case "matmul" | "half_matmul" | "batch_matmul", (*batch, m, n, k):
                return [(*batch, m, k), (*batch, k, n), (*batch, m, n)]
            case "matmul_transposed" | "distances", (m, n, k):
                return [(m, k), (n, k), (m, n)]
            case "gemv", (m, k):
                return [(m, k), (k,), (m,)]
            case "conv2d", (batch, channels, filters, size, window, stride):
                out = (size + window // 2 * 2 - window) // stride + 1
                weights = (filters, channels, window, window)
                return [(batch, channels, size, size), weights, (batch, filters, out, out)]
            case "conv3d", (channels, filters, depth, size):
                image = (channels, depth + 2, size + 2, size + 2)
                return [image, (filters, channels, 3, 3, 3), (filters, depth, size, size)]
            case "attention" | "causal_attention", (batch, queries, keys, heads, key_heads, depth):
                rows = (batch, queries, heads, depth)
                return [rows, *[(batch, keys, key_heads, depth)] * 2, rows]
            case "stencil", (m, n):
                return [(m + 4, n + 4), (m, n)]
            case "rms_norm", (m, n):
                return [(m, n), (n,), (m, n)]
            case "transpose", (m, n):
                return [(m, n), (n, m)]
        return [self.sizes, self.sizes]

    def arrays(self) -> list[Array]:
        """The inputs, the same in every process, then an output of NaNs."""
        random = np.random.default_rng(0)
        *inputs, output = self.shapes
        drawn = [aligned(shape, random.random(shape, np.float32) * 4 - 2) for shape in inputs]
        arrays = [*drawn, aligned(output, np.nan)]
        if self.operator in ("half_matmul", "attention", "causal_attention"):
            return [array.astype(np.float16) for array in arrays]
        return arrays

    def reference(self, inputs: list[Array] | None = None) -> Array:
        x, *others = (array.astype(np.float64) for array in inputs or self.arrays()[:-1])
        match self.operator:
            case "matmul_transposed":
                return x @ others[0].T
            case "conv2d":
                window, stride = self.sizes[-2:]
                padded = np.pad(x, [(0, 0)] * 2 + [(window // 2, window // 2)] * 2)
                windows = sliding_window_view(padded, (window, window), (2, 3))[:, :, ::stride, ::stride]
                return np.einsum("ncyxpq,fcpq->nfyx", windows, others[0], optimize=True)
            case "conv3d":
                windows = sliding_window_view(x, (3, 3, 3), (1, 2, 3))
                return np.einsum("czyxrpq,fcrpq->fzyx", windows, others[0], optimize=True)
            case "stencil":
                x = (x[:, :-2] + x[:, 2:]) / 4 + x[:, 1:-1] / 2
                x = (x[:-2] + x[2:]) / 4 + x[1:-1] / 2
                return 5 * x[1:-1, 1:-1] - x[:-2, 1:-1] - x[2:, 1:-1] - x[1:-1, :-2] - x[1:-1, 2:]
            case "distances":
                return np.array([np.linalg.norm(others[0] - point, axis=1) for point in x])
            case "softmax":
                return np.exp(x) / np.exp(x).sum(1, keepdims=True)
            case "rms_norm":
                return x / np.sqrt((x * x).mean(1, keepdims=True) + EPSILON) * others[0]
            case "gelu":
                return x / 2 * (1 + np.vectorize(math.erf, [np.float64])(x / math.sqrt(2)))
            case "transpose":
                return x.T
        return x @ others[0]


def _each(operator: str, *sizes: Shape) -> list[Workload]:
    return [Workload(operator, entry) for entry in sizes]


def _random_shapes(count: int, least: int, most: int) -> list[Shape]:
    """Seeded, and uniform in the logarithm."""
    drawn = np.random.default_rng(0).uniform(math.log(least), math.log(most), (count, 3))
    return [tuple(row) for row in np.exp(drawn).round().astype(int).tolist()]


# Matmuls are M, N, K. Convolutions are batch, channels, filters, image size, window, stride.
SUITES = {
    "main": [
        *_each("matmul", (1024, 1024, 1024), (1000, 1003, 997), (128, 1536, 384)),
        *_each("batch_matmul", (12, 128, 128, 64)),
        *_each("gemv", (4096, 4096)),
        *_each("conv2d", (1, 64, 64, 56, 3, 1)),
        *_each("softmax", (4096, 1024)),
        *_each("rms_norm", (4096, 1024)),
        *_each("gelu", (4096, 1024)),
        *_each("transpose", (2048, 2048)),
    ],
    "shapes": [
        *_each("matmul", (8, 8, 8), (33, 31, 35), (64, 64, 64), (255, 257, 253), (512, 512, 512)),
        *_each("matmul", (1, 1000, 2048), (5, 2048, 512), (1024, 7, 512), (2048, 2048, 16), (48, 48, 8192)),
        *_each("matmul_transposed", (128, 384, 1536), (301, 203, 97), (1, 1000, 2048)),
        *_each("batch_matmul", (96, 17, 19, 32), (12, 128, 32, 128)),
        *_each("gemv", (257, 1023), (20000, 24)),
        *_each("conv2d", (1, 3, 64, 224, 7, 2), (1, 128, 128, 56, 3, 2), (1, 512, 512, 7, 3, 1)),
        *_each("conv2d", (1, 256, 64, 56, 1, 1), (1, 512, 1024, 28, 1, 2), (4, 17, 33, 29, 3, 1)),
        *_each("softmax", (16384, 10), (1536, 128), (333, 1001), (1, 50257)),
        *_each("rms_norm", (1, 4096), (1001, 387)),
        *_each("gelu", (7, 13), (127, 1531)),
        *_each("transpose", (64, 64), (1001, 777), (50000, 3)),
    ],
    "sweep": _each("matmul", *_random_shapes(50, 8, 2048)),
}
UNRULED = [
    Workload("stencil", (2048, 2048)),
    Workload("conv3d", (16, 32, 16, 32)),
    Workload("distances", (1024, 1024, 128)),
]
"""No rule was written for these."""
