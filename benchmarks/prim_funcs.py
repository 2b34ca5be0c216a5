"""The benchmarked operators as plain, unscheduled TVMScript. Each takes its inputs, then its output."""

from xtir.script import tirx as T


def matmul(m, n, k):
    @T.prim_func(s_tir=True)
    def main(A: T.Buffer((m, k), "float32"), B: T.Buffer((k, n), "float32"), C: T.Buffer((m, n), "float32")):
        T.func_attr({"tirx.noalias": True})
        for i, j, r in T.grid(m, n, k):
            with T.sblock("C"):
                vi, vj, vr = T.axis.remap("SSR", [i, j, r])
                with T.init():
                    C[vi, vj] = T.float32(0)
                C[vi, vj] = C[vi, vj] + A[vi, vr] * B[vr, vj]

    return main


def half_matmul(m, n, k):
    @T.prim_func(s_tir=True)
    def main(A: T.Buffer((m, k), "float16"), B: T.Buffer((k, n), "float16"), C: T.Buffer((m, n), "float16")):
        T.func_attr({"tirx.noalias": True})
        S = T.alloc_buffer((m, n), "float32")
        for i, j, r in T.grid(m, n, k):
            with T.sblock("S"):
                vi, vj, vr = T.axis.remap("SSR", [i, j, r])
                with T.init():
                    S[vi, vj] = T.float32(0)
                S[vi, vj] = S[vi, vj] + T.Cast("float32", A[vi, vr]) * T.Cast("float32", B[vr, vj])
        for i, j in T.grid(m, n):
            with T.sblock("C"):
                vi, vj = T.axis.remap("SS", [i, j])
                C[vi, vj] = T.Cast("float16", S[vi, vj])

    return main


def matmul_transposed(m, n, k):
    @T.prim_func(s_tir=True)
    def main(A: T.Buffer((m, k), "float32"), B: T.Buffer((n, k), "float32"), C: T.Buffer((m, n), "float32")):
        T.func_attr({"tirx.noalias": True})
        for i, j, r in T.grid(m, n, k):
            with T.sblock("C"):
                vi, vj, vr = T.axis.remap("SSR", [i, j, r])
                with T.init():
                    C[vi, vj] = T.float32(0)
                C[vi, vj] = C[vi, vj] + A[vi, vr] * B[vj, vr]

    return main


def batch_matmul(batch, m, n, k):
    @T.prim_func(s_tir=True)
    def main(
        A: T.Buffer((batch, m, k), "float32"),
        B: T.Buffer((batch, k, n), "float32"),
        C: T.Buffer((batch, m, n), "float32"),
    ):
        T.func_attr({"tirx.noalias": True})
        for b, i, j, r in T.grid(batch, m, n, k):
            with T.sblock("C"):
                vb, vi, vj, vr = T.axis.remap("SSSR", [b, i, j, r])
                with T.init():
                    C[vb, vi, vj] = T.float32(0)
                C[vb, vi, vj] = C[vb, vi, vj] + A[vb, vi, vr] * B[vb, vr, vj]

    return main


def gemv(m, k):
    @T.prim_func(s_tir=True)
    def main(A: T.Buffer((m, k), "float32"), X: T.Buffer((k,), "float32"), Y: T.Buffer((m,), "float32")):
        T.func_attr({"tirx.noalias": True})
        for i, r in T.grid(m, k):
            with T.sblock("Y"):
                vi, vr = T.axis.remap("SR", [i, r])
                with T.init():
                    Y[vi] = T.float32(0)
                Y[vi] = Y[vi] + A[vi, vr] * X[vr]

    return main


def conv2d(batch, channels, filters, size, window, stride):
    """A square NCHW convolution, padded by half its window."""
    pad = window // 2
    padded = size + 2 * pad
    out = (padded - window) // stride + 1

    @T.prim_func(s_tir=True)
    def main(
        X: T.Buffer((batch, channels, size, size), "float32"),
        W: T.Buffer((filters, channels, window, window), "float32"),
        Y: T.Buffer((batch, filters, out, out), "float32"),
    ):
        T.func_attr({"tirx.noalias": True})
        P = T.sblock_alloc_buffer((batch, channels, padded, padded), "float32")
        for n, c, y, x in T.grid(batch, channels, padded, padded):
            with T.sblock("pad"):
                vn, vc, vy, vx = T.axis.remap("SSSS", [n, c, y, x])
                P[vn, vc, vy, vx] = T.if_then_else(
                    pad <= vy and vy < size + pad and pad <= vx and vx < size + pad,
                    X[vn, vc, vy - pad, vx - pad],
                    T.float32(0),
                )
        for n, f, y, x, c, p, q in T.grid(batch, filters, out, out, channels, window, window):
            with T.sblock("conv"):
                vn, vf, vy, vx, vc, vp, vq = T.axis.remap("SSSSRRR", [n, f, y, x, c, p, q])
                with T.init():
                    Y[vn, vf, vy, vx] = T.float32(0)
                Y[vn, vf, vy, vx] = (
                    Y[vn, vf, vy, vx] + P[vn, vc, vy * stride + vp, vx * stride + vq] * W[vf, vc, vp, vq]
                )

    return main


def softmax(m, n):
    @T.prim_func(s_tir=True)
    def main(X: T.Buffer((m, n), "float32"), Y: T.Buffer((m, n), "float32")):
        T.func_attr({"tirx.noalias": True})
        Max = T.sblock_alloc_buffer((m,), "float32")
        Exp = T.sblock_alloc_buffer((m, n), "float32")
        Sum = T.sblock_alloc_buffer((m,), "float32")
        for i, r in T.grid(m, n):
            with T.sblock("max"):
                vi, vr = T.axis.remap("SR", [i, r])
                with T.init():
                    Max[vi] = T.min_value("float32")
                Max[vi] = T.max(Max[vi], X[vi, vr])
        for i, j in T.grid(m, n):
            with T.sblock("exp"):
                vi, vj = T.axis.remap("SS", [i, j])
                Exp[vi, vj] = T.exp(X[vi, vj] - Max[vi])
        for i, r in T.grid(m, n):
            with T.sblock("sum"):
                vi, vr = T.axis.remap("SR", [i, r])
                with T.init():
                    Sum[vi] = T.float32(0)
                Sum[vi] = Sum[vi] + Exp[vi, vr]
        for i, j in T.grid(m, n):
            with T.sblock("divide"):
                vi, vj = T.axis.remap("SS", [i, j])
                Y[vi, vj] = Exp[vi, vj] / Sum[vi]

    return main


def rms_norm(m, n):
    @T.prim_func(s_tir=True)
    def main(X: T.Buffer((m, n), "float32"), W: T.Buffer((n,), "float32"), Y: T.Buffer((m, n), "float32")):
        T.func_attr({"tirx.noalias": True})
        Sum = T.sblock_alloc_buffer((m,), "float32")
        for i, r in T.grid(m, n):
            with T.sblock("sum"):
                vi, vr = T.axis.remap("SR", [i, r])
                with T.init():
                    Sum[vi] = T.float32(0)
                Sum[vi] = Sum[vi] + X[vi, vr] * X[vi, vr]
        for i, j in T.grid(m, n):
            with T.sblock("scale"):
                vi, vj = T.axis.remap("SS", [i, j])
                Y[vi, vj] = X[vi, vj] * T.rsqrt(Sum[vi] / T.float32(n) + T.float32(1e-5)) * W[vj]

    return main


def gelu(m, n):
    @T.prim_func(s_tir=True)
    def main(X: T.Buffer((m, n), "float32"), Y: T.Buffer((m, n), "float32")):
        T.func_attr({"tirx.noalias": True})
        for i, j in T.grid(m, n):
            with T.sblock("gelu"):
                vi, vj = T.axis.remap("SS", [i, j])
                Y[vi, vj] = (
                    X[vi, vj]
                    * T.float32(0.5)
                    * (T.float32(1) + T.erf(X[vi, vj] * T.float32(0.7071067811865476)))
                )

    return main


def transpose(m, n):
    @T.prim_func(s_tir=True)
    def main(X: T.Buffer((m, n), "float32"), Y: T.Buffer((n, m), "float32")):
        T.func_attr({"tirx.noalias": True})
        for i, j in T.grid(n, m):
            with T.sblock("transpose"):
                vi, vj = T.axis.remap("SS", [i, j])
                Y[vi, vj] = X[vj, vi]

    return main


def empty():
    """Three arrays and no work."""

    @T.prim_func(s_tir=True)
    def main(A: T.Buffer((16,), "float32"), B: T.Buffer((16,), "float32"), C: T.Buffer((16,), "float32")):
        for i in range(0):
            C[i] = A[i] + B[i]

    return main


def stencil(m, n):
    """A blur along each axis, then a five-point sharpening. The result is m by n."""

    @T.prim_func(s_tir=True)
    def main(X: T.Buffer((m + 4, n + 4), "float32"), Y: T.Buffer((m, n), "float32")):
        T.func_attr({"tirx.noalias": True})
        H = T.sblock_alloc_buffer((m + 4, n + 2), "float32")
        V = T.sblock_alloc_buffer((m + 2, n + 2), "float32")
        for i, j in T.grid(m + 4, n + 2):
            with T.sblock("H"):
                y, x = T.axis.remap("SS", [i, j])
                H[y, x] = (X[y, x] + X[y, x + 2]) * T.float32(0.25) + X[y, x + 1] * T.float32(0.5)
        for i, j in T.grid(m + 2, n + 2):
            with T.sblock("V"):
                y, x = T.axis.remap("SS", [i, j])
                V[y, x] = (H[y, x] + H[y + 2, x]) * T.float32(0.25) + H[y + 1, x] * T.float32(0.5)
        for i, j in T.grid(m, n):
            with T.sblock("Y"):
                y, x = T.axis.remap("SS", [i, j])
                Y[y, x] = (
                    V[y + 1, x + 1] * T.float32(5)
                    - V[y, x + 1]
                    - V[y + 2, x + 1]
                    - V[y + 1, x]
                    - V[y + 1, x + 2]
                )

    return main


def conv3d(channels, filters, depth, size):
    """With a window of 3 x 3 x 3, and no padding. The sizes are those of the result."""

    @T.prim_func(s_tir=True)
    def main(
        X: T.Buffer((channels, depth + 2, size + 2, size + 2), "float32"),
        W: T.Buffer((filters, channels, 3, 3, 3), "float32"),
        Y: T.Buffer((filters, depth, size, size), "float32"),
    ):
        T.func_attr({"tirx.noalias": True})
        for f, z, y, x, c, r, p, q in T.grid(filters, depth, size, size, channels, 3, 3, 3):
            with T.sblock("Y"):
                vf, vz, vy, vx, vc, vr, vp, vq = T.axis.remap("SSSSRRRR", [f, z, y, x, c, r, p, q])
                with T.init():
                    Y[vf, vz, vy, vx] = T.float32(0)
                Y[vf, vz, vy, vx] = (
                    Y[vf, vz, vy, vx] + X[vc, vz + vr, vy + vp, vx + vq] * W[vf, vc, vr, vp, vq]
                )

    return main


def distances(m, n, k):
    """The Euclidean distance of each of m points from each of n."""

    @T.prim_func(s_tir=True)
    def main(A: T.Buffer((m, k), "float32"), B: T.Buffer((n, k), "float32"), D: T.Buffer((m, n), "float32")):
        T.func_attr({"tirx.noalias": True})
        S = T.sblock_alloc_buffer((m, n), "float32")
        for i, j, r in T.grid(m, n, k):
            with T.sblock("S"):
                vi, vj, vr = T.axis.remap("SSR", [i, j, r])
                with T.init():
                    S[vi, vj] = T.float32(0)
                S[vi, vj] = S[vi, vj] + (A[vi, vr] - B[vj, vr]) * (A[vi, vr] - B[vj, vr])
        for i, j in T.grid(m, n):
            with T.sblock("D"):
                vi, vj = T.axis.remap("SS", [i, j])
                D[vi, vj] = T.sqrt(S[vi, vj])

    return main
