from tvm.script import tirx as T


@T.prim_func(s_tir=True)
def row_sums(a: T.handle, b: T.handle):
    n = T.int64()
    A = T.match_buffer(a, (n, 8), "float32")
    B = T.match_buffer(b, (n,), "float32")
    S = T.sblock_alloc_buffer((n, 8), "float32")
    for i in T.parallel(n):
        for k in T.vectorized(8):
            with T.sblock("S"):
                vi, vk = T.axis.remap("SS", [i, k])
                S[vi, vk] = T.if_then_else(vk < 7, T.exp(A[vi, vk + 1]), T.float32(0))
    for i, k in T.grid(n, 8):
        with T.sblock("B"):
            vi, vk = T.axis.remap("SR", [i, k])
            with T.init():
                B[vi] = T.float32(0)
            B[vi] = B[vi] + S[vi, vk] * 2
