# RUN: %opt -p unify-thread-binding -t tvmscript | filecheck %s
# RUN: %opt -p unify-thread-binding 2>&1 | filecheck %s --check-prefix WARNING
from xtir.script import tirx as T


# CHECK-LABEL: def main(
# CHECK:       T.launch_thread("threadIdx.x", 8)
# CHECK:       S = T.alloc_buffer((8,), scope="shared")
# CHECK:       if threadIdx_x < 4:
# CHECK:       if threadIdx_x < 1:
# CHECK-NEXT:  B[blockIdx_x, 4] =
@T.prim_func
def one_launch(A: T.Buffer((2, 8)), B: T.Buffer((2, 5))):
    for b in T.thread_binding(2, thread="blockIdx.x"):
        S = T.alloc_buffer((8,))
        for t in T.thread_binding(8, thread="threadIdx.x"):
            S[t] = A[b, t]
        for u in T.thread_binding(4, thread="threadIdx.x"):
            B[b, u] = S[u] + S[u + 4]
        B[b, 4] = 1.0


# -----


# CHECK-LABEL: def main(
# CHECK:       thread_allreduce
@T.prim_func
def total(A: T.Buffer((8,)), B: T.Buffer((1,))):
    for t in T.thread_binding(8, thread="threadIdx.x"):
        B[0] = B[0] + A[t]


# -----


# CHECK-LABEL: def main(
# CHECK-NEXT:  for t in range(7):
# WARNING:     warning: {{.*}} the loop t runs in order and not on threadIdx.x, because
@T.prim_func
def carried(A: T.Buffer((8,))):
    for t in T.thread_binding(7, thread="threadIdx.x"):
        A[t + 1] = A[t] * 2.0


# -----


# CHECK: error: {{.*}} block "A" is not opaque; run convert-blocks-to-opaque first
@T.prim_func
def too_early(A: T.Buffer((8,))):
    for t in T.thread_binding(8, thread="threadIdx.x"):
        with T.sblock("A"):
            v = T.axis.spatial(8, t)
            A[v] = 1.0
