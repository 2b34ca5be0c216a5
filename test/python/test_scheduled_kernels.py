"""Hand-scheduled kernels through the whole pipeline, against the reference executor."""

import numpy as np
import pytest
from support import assert_compiles_right, parse

import xtir
from xtir.dialects.executor.samples import copies, mismatch, sample_arguments
from xtir.passes.pipeline import LowerSTir

MATMUL = """
@T.prim_func
def main(a: T.handle, b: T.handle, c: T.handle):
    m, n, k = {sizes}
    A = T.match_buffer(a, (m, k), "{dtype}")
    B = T.match_buffer(b, (k, n), "{dtype}")
    C = T.match_buffer(c, (m, n), "{dtype}")
    P = T.alloc_buffer(((n + 31) // 32, k, 32), "{dtype}")
    S = T.alloc_buffer(((m + 3) // 4 * 4, (n + 31) // 32 * 32), "{dtype}", scope="local")
    for j0 in T.parallel((n + 31) // 32):
        for r in range(k):
            for j1 in T.vectorized(32):
                with T.sblock("pack"):
                    P[j0, r, j1] = T.if_then_else(j0 * 32 + j1 < n, B[r, j0 * 32 + j1], T.{dtype}(0))
        for i0 in range((m + 3) // 4):
            for i1 in T.unroll(4):
                for j1 in T.vectorized(32):
                    S[i0 * 4 + i1, j0 * 32 + j1] = T.{dtype}(0)
            for r in range(k):
                for i1 in T.unroll(4):
                    for j1 in T.vectorized(32):
                        with T.sblock("update"):
                            T.where(i0 * 4 + i1 < m)
                            vi = T.axis.spatial(m, i0 * 4 + i1)
                            vj = T.axis.spatial((n + 31) // 32 * 32, j0 * 32 + j1)
                            vk = T.axis.reduce(k, r)
                            S[vi, vj] = S[vi, vj] + A[vi, vk] * P[vj // 32, vk, vj % 32]
            for i1 in T.unroll(4):
                for j1 in T.vectorized(32):
                    with T.sblock("store"):
                        T.where(i0 * 4 + i1 < m and j0 * 32 + j1 < n)
                        vi = T.axis.spatial(m, i0 * 4 + i1)
                        vj = T.axis.spatial(n, j0 * 32 + j1)
                        C[vi, vj] = S[vi, vj]
"""

SOFTMAX = """
@T.prim_func
def main(a: T.handle, b: T.handle):
    m, n = {sizes}
    A = T.match_buffer(a, (m, n), "float32")
    B = T.match_buffer(b, (m, n), "float32")
    tops, sums = T.alloc_buffer((m, 16)), T.alloc_buffer((m, 16))
    top, total, E = T.alloc_buffer((m,)), T.alloc_buffer((m,)), T.alloc_buffer((m, n))
    for i in T.parallel(m):
        for l in T.vectorized(16):
            tops[i, l] = T.min_value("float32")
            sums[i, l] = T.float32(0)
        for j in range((n + 15) // 16):
            for l in T.vectorized(16):
                if j * 16 + l < n:
                    tops[i, l] = T.max(tops[i, l], A[i, j * 16 + l])
        for l in T.serial(16, annotations={{"vector_reduce": 1}}):
            with T.sblock("top"):
                vi, vl = T.axis.remap("SR", [i, l])
                with T.init():
                    top[vi] = T.min_value("float32")
                top[vi] = T.max(top[vi], tops[vi, vl])
        for j in range((n + 15) // 16):
            for l in T.vectorized(16):
                if j * 16 + l < n:
                    E[i, j * 16 + l] = T.exp(A[i, j * 16 + l] - top[i])
                    sums[i, l] = sums[i, l] + E[i, j * 16 + l]
        total[i] = T.float32(0)
        for l in T.serial(16, annotations={{"vector_reduce": 1}}):
            total[i] = total[i] + sums[i, l]
        for j in T.vectorized(n):
            B[i, j] = E[i, j] / total[i]
"""

TRANSPOSE = """
@T.prim_func
def main(a: T.handle, b: T.handle):
    m, n = {sizes}
    A = T.match_buffer(a, (m, n), "{dtype}")
    B = T.match_buffer(b, (n, m), "{dtype}")
    for j0 in T.parallel((n + 15) // 16):
        for i0, j1 in T.grid((m + 15) // 16, 16):
            for i1 in T.vectorized(16):
                with T.sblock("transpose"):
                    T.where(i0 * 16 + i1 < m and j0 * 16 + j1 < n)
                    vi = T.axis.spatial(m, i0 * 16 + i1)
                    vj = T.axis.spatial(n, j0 * 16 + j1)
                    B[vj, vi] = A[vi, vj]
"""

CONVOLUTION = """
@T.prim_func
def main(a: T.handle, W: T.Buffer((2, 2, 3, 3), "float32"), b: T.handle):
    m, n = {sizes}
    A = T.match_buffer(a, (2, m, n), "float32")
    B = T.match_buffer(b, (2, (m - 1) // {stride} + 1, (n - 1) // {stride} + 1), "float32")
    for f in T.parallel(2):
        for y, x0, c, r in T.grid((m - 1) // {stride} + 1, (n - 1) // {stride} // 8 + 1, 2, 3):
            for s in T.unroll(3):
                for x1 in T.vectorized(8):
                    with T.sblock("convolve"):
                        T.where(x0 * 8 + x1 < (n - 1) // {stride} + 1)
                        vf, vy, vc, vr, vs = T.axis.remap("SSRRR", [f, y, c, r, s])
                        vx = T.axis.spatial((n - 1) // {stride} + 1, x0 * 8 + x1)
                        with T.init():
                            B[vf, vy, vx] = T.float32(0)
                        B[vf, vy, vx] = B[vf, vy, vx] + W[vf, vc, vr, vs] * T.if_then_else(
                            1 <= vy * {stride} + vr and vy * {stride} + vr <= m
                            and 1 <= vx * {stride} + vs and vx * {stride} + vs <= n,
                            A[vc, vy * {stride} + vr - 1, vx * {stride} + vs - 1],
                            T.float32(0),
                        )
"""
SYMBOLIC = "T.int64(), T.int64()"


def lowered(func):
    """The lowered function, in which every vectorized loop must have become vector code without checks."""
    op = LowerSTir()(func)["main"].op
    op.verify()
    assert "vector<" in str(op) and "check_index" not in str(op)
    return str(op)


def assert_right_at(func, *shapes):
    kernel = xtir.compile(func)["main"]
    for shape in shapes:
        expected = sample_arguments(func.op, sizes=dict(zip("mnk", shape)), whole=True)
        found = copies(expected)
        xtir.execute(func, *expected)
        kernel(*found)
        assert mismatch(func.op, expected, found) is None, shape


@pytest.mark.parametrize("dtype", ["float32", "float16", "bfloat16", "int8"])
def test_register_tiled_matmul(dtype):
    func = parse(MATMUL.format(sizes="10, 70, 5", dtype=dtype))
    assert "tirx.alloc : memref<128x" in lowered(func)
    assert_compiles_right(func)


def test_register_tiled_matmul_of_any_size():
    func = parse(MATMUL.format(sizes=f"{SYMBOLIC}, T.int64()", dtype="float32"))
    assert 'memref<128xf32, "local">' in lowered(func)
    assert_right_at(func, (9, 67, 5), (4, 32, 1), (1, 1, 3), (0, 5, 2), (3, 0, 2), (3, 5, 0))


@pytest.mark.parametrize("sizes", ["3, 64", "5, 37", "2, 3", SYMBOLIC])
def test_softmax_with_partial_results(sizes):
    func = parse(SOFTMAX.format(sizes=sizes))
    text = lowered(func)
    assert 'tirx.reduce "arith.addf"' in text and 'tirx.reduce "arith.maximumf"' in text
    assert_right_at(func, (3, 37), (2, 16), (1, 1), (2, 0))


@pytest.mark.parametrize(
    ("sizes", "dtype"),
    [("32, 48", "float32"), ("37, 21", "uint8"), ("17, 35", "bool"), (SYMBOLIC, "float32")],
)
def test_tiled_transpose(sizes, dtype):
    func = parse(TRANSPOSE.format(sizes=sizes, dtype=dtype))
    assert "tirx.shuffle" in lowered(func)
    kernel = xtir.compile(func)["main"]
    for shape in [(37, 21), (16, 16), (1, 40), (0, 3)] if sizes == SYMBOLIC else [eval(sizes)]:
        a = np.random.default_rng(0).integers(0, 2 if dtype == "bool" else 250, shape).astype(dtype)
        b = np.zeros(shape[::-1], dtype)
        kernel(a, b)
        np.testing.assert_array_equal(b, a.T)


@pytest.mark.parametrize(("sizes", "stride"), [("4, 27", 1), ("5, 37", 2), (SYMBOLIC, 1), (SYMBOLIC, 2)])
def test_padded_convolution(sizes, stride):
    func = parse(CONVOLUTION.format(sizes=sizes, stride=stride))
    lowered(func)
    assert_right_at(func, (3, 27), *[(1, 1), (2, 8)] * (sizes == SYMBOLIC))
