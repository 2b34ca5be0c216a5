# RUN: %opt -p 'lower-cross-thread-reduction' -t tvmscript | filecheck %s
from xtir.script import tirx as T


# CHECK-LABEL: def main(
# CHECK: B_in_thread = T.alloc_buffer((8,), scope="local")
# CHECK: B_in_thread[t] = B_in_thread[t] + A[vi, vk]
# CHECK: B[i] = T.float32(0.0)
# CHECK: B[i] = B[i] + B_in_thread[t]
@T.prim_func
def rows(A: T.Buffer((2, 32)), B: T.Buffer((2,))):
    for i in T.thread_binding(2, thread="blockIdx.x"):
        for k in range(4):
            for t in T.thread_binding(8, thread="threadIdx.x"):
                with T.sblock("B"):
                    vi, vk = T.axis.spatial(2, i), T.axis.reduce(32, k * 8 + t)
                    with T.init():
                        B[vi] = 0.0
                    B[vi] = B[vi] + A[vi, vk]


# -----


# CHECK-LABEL: def main(
# CHECK-NOT:   in_thread
@T.prim_func
def watched(A: T.Buffer((2, 32)), B: T.Buffer((2,)), C: T.Buffer((2, 32))):
    for i in T.thread_binding(2, thread="blockIdx.x"):
        for k in range(4):
            for t in T.thread_binding(8, thread="threadIdx.x"):
                with T.sblock("B"):
                    vi, vk = T.axis.spatial(2, i), T.axis.reduce(32, k * 8 + t)
                    with T.init():
                        B[vi] = 0.0
                    B[vi] = B[vi] + A[vi, vk]
                C[i, k * 8 + t] = B[i]
