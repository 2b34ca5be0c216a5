"""A matmul with a symbolic number of rows. Try `xtir run examples/matmul.py --size m=256 --check`."""

from xtir.script import tirx as T


@T.prim_func(s_tir=True)
def matmul(a: T.handle, B: T.Buffer((128, 128), "float32"), c: T.handle):
    m = T.int64()
    A = T.match_buffer(a, (m, 128), "float32")
    C = T.match_buffer(c, (m, 128), "float32")
    for i, j, k in T.grid(m, 128, 128):
        with T.sblock("C"):
            vi, vj, vk = T.axis.remap("SSR", [i, j, k])
            with T.init():
                C[vi, vj] = T.float32(0)
            C[vi, vj] += A[vi, vk] * B[vk, vj]
