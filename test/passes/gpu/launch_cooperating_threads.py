# RUN: %opt -p launch-cooperating-threads -t tvmscript | filecheck %s
from xtir.script import tirx as T


# CHECK-LABEL: def main(
# CHECK:       for b in T.thread_binding(2, thread="blockIdx.x"):
# CHECK-NEXT:  S = T.{{.*}}alloc_buffer((32,), scope="shared")
# CHECK-NEXT:  T.launch_thread("threadIdx.x", 32)
@T.prim_func
def with_a_barrier(A: T.Buffer((2, 32))):
    S = T.alloc_buffer((32,), scope="shared")
    for b in T.thread_binding(2, thread="blockIdx.x"):
        for t in T.thread_binding(32, thread="threadIdx.x"):
            S[t] = A[b, t]
            T.tvm_storage_sync("shared")
            A[b, t] = S[31 - t]


# -----


# CHECK-LABEL: def main(
# CHECK:       T.launch_thread("threadIdx.x", 32)
# CHECK-NOT:   thread_binding
# CHECK:       S[t] = A[t]
@T.prim_func
def with_an_inner_loop_on_the_axis(A: T.Buffer((32,))):
    for t in T.thread_binding(32, thread="threadIdx.x"):
        S = T.alloc_buffer((32,), scope="shared")
        for u in T.thread_binding(32, thread="threadIdx.x"):
            S[u] = A[u]
        T.tvm_storage_sync("shared")
        A[t] = S[31 - t]


# -----


# CHECK-LABEL: def main(
# CHECK-NOT:   launch_thread
@T.prim_func
def with_own_elements(A: T.Buffer((32,))):
    for t in T.thread_binding(32, thread="threadIdx.x"):
        S = T.alloc_buffer((32,), scope="shared")
        S[t] = A[t]
        A[t] = S[t] * 2.0


# -----


# CHECK: virtual threads cannot wait for each other, and those of v pass values through S
@T.prim_func
def between_virtual_threads(A: T.Buffer((2,))):
    S = T.alloc_buffer((2,), scope="shared")
    for v in T.thread_binding(2, thread="vthread.x"):
        S[v] = A[v]
        T.tvm_storage_sync("shared")
        A[v] = S[1 - v]
