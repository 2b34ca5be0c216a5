# RUN: %opt -p 'version-aligned-rows' -t tvmscript | filecheck %s
from xtir.script import tirx as T


# CHECK-LABEL: def main(
# CHECK:       thread="blockIdx.x"
# CHECK-NEXT:    if n % 4 < 1:
# CHECK:           {"vector_reduce": 1}
# CHECK:             t * 4 + lane)
# CHECK:         else:
# CHECK:           T.unroll(
# CHECK:             lane * 8 + t)
@T.prim_func
def row_sums(a: T.handle, S: T.Buffer((2,))):
    n = T.int64()
    A = T.match_buffer(a, (2, n))
    for i in T.thread_binding(2, thread="blockIdx.x"):
        for r in range((n + 31) // 32):
            for t in T.thread_binding(8, thread="threadIdx.x"):
                for lane in T.serial(4, annotations={"vector_if_aligned": 1, "vector_reduce": 1}):
                    with T.sblock("S"):
                        vi = T.axis.spatial(2, i)
                        vk = T.axis.reduce(n, r * 32 + t * 4 + lane)
                        T.where(r * 32 + t * 4 + lane < n)
                        S[vi] = S[vi] + A[vi, vk]


# -----


# The instances depend on each other, so the copy keeps their order.
# CHECK-LABEL: def main(
# CHECK:       if n % 2 < 1:
# CHECK:       else:
# CHECK-NOT:     T.unroll
# CHECK:         t * 4 + lane)
@T.prim_func
def in_order(a: T.handle, S: T.Buffer((1,))):
    n = T.int64()
    A = T.match_buffer(a, (n, 2 * n))
    for t in T.thread_binding(8, thread="threadIdx.x"):
        for lane in T.serial(4, annotations={"vector_if_aligned": 1}):
            with T.sblock("S"):
                vk = T.axis.reduce(2 * n, t * 4 + lane)
                T.where(t * 4 + lane < 2 * n)
                S[0] = A[0, vk] - S[0]


# -----


# Rows that are always aligned need one version.
# CHECK-LABEL: def main(
# CHECK-NOT:   if
@T.prim_func
def constant_rows(A: T.Buffer((2, 4))):
    for t in T.thread_binding(2, thread="threadIdx.x"):
        for lane in T.vectorized(4, annotations={"vector_if_aligned": 1}):
            A[t, lane] = 1.0
