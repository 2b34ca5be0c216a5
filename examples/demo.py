"""Compiles a fused matmul + bias + GELU with the default schedule, checks it, and times it beside NumPy."""

import math
import statistics
import sys
import time

import numpy as np

import xtir
from xtir.script import tirx as T

M, N, K = 512, 1536, 384


@T.prim_func(s_tir=True)
def dense_gelu(
    X: T.Buffer((M, K), "float32"),
    W: T.Buffer((K, N), "float32"),
    Bias: T.Buffer((N,), "float32"),
    Y: T.Buffer((M, N), "float32"),
):
    Product = T.sblock_alloc_buffer((M, N), "float32")
    for i, j, k in T.grid(M, N, K):
        with T.sblock("matmul"):
            vi, vj, vk = T.axis.remap("SSR", [i, j, k])
            with T.init():
                Product[vi, vj] = T.float32(0)
            Product[vi, vj] += X[vi, vk] * W[vk, vj]
    for i, j in T.grid(M, N):
        with T.sblock("bias_gelu"):
            vi, vj = T.axis.remap("SS", [i, j])
            z = Product[vi, vj] + Bias[vj]
            Y[vi, vj] = z * T.float32(0.5) * (T.float32(1) + T.erf(z * T.float32(0.7071067811865476)))


def numpy_dense_gelu(x, w, bias, z, y):
    """NumPy has no erf, so it gets GELU's cheaper tanh form, and allocates nothing."""
    np.matmul(x, w, out=z)
    z += bias
    np.square(z, out=y)
    y *= 0.044715 * math.sqrt(2 / math.pi)
    y += math.sqrt(2 / math.pi)
    y *= z
    np.tanh(y, out=y)
    y += 1
    y *= z
    y *= 0.5


def median_seconds(function, *arguments):
    time.sleep(0.2)  # until the other library's threads stop spinning
    times = []
    end = time.perf_counter() + 0.5
    while (start := time.perf_counter()) < end:
        function(*arguments)
        times.append(time.perf_counter() - start)
    return statistics.median(times)


def main():
    start = time.perf_counter()
    kernel = xtir.compile(dense_gelu, target="llvm", schedule="default")["main"]
    print(f"Y = gelu(X @ W + Bias) in float32, with M={M}, N={N}, K={K}")
    print(f"scheduled and compiled in {time.perf_counter() - start:.2f} s")

    random = np.random.default_rng(0)
    x, w, bias = (random.standard_normal(shape, np.float32) / 4 for shape in [(M, K), (K, N), (N,)])
    y = np.empty((M, N), np.float32)
    scratch = np.empty((M, N), np.float32)
    kernel(x, w, bias, y)

    z = x.astype(np.float64) @ w + bias
    expected = z / 2 * (1 + np.vectorize(math.erf)(z / math.sqrt(2)))
    error = np.linalg.norm(y - expected) / np.linalg.norm(expected)
    if not error < 1e-5:
        sys.exit(f"check FAILED: the relative error against float64 is {error:.1e}")
    print(f"check passed: the relative error against float64 is {error:.1e}")

    times = {
        "xtir": median_seconds(kernel, x, w, bias, y),
        "NumPy": median_seconds(numpy_dense_gelu, x, w, bias, scratch, y),
        "NumPy, the matmul alone": median_seconds(np.matmul, x, w, y),
    }
    for name, seconds in times.items():
        print(f"{name:<25}{seconds * 1e3:8.2f} ms{2 * M * N * K / seconds / 1e9:8.1f} GFLOP/s")


if __name__ == "__main__":
    main()
