# RUN: %opt -p 'unify-thread-binding,merge-shared-memory-allocations' -t tvmscript | filecheck %s
from xtir.script import tirx as T


# CHECK-LABEL: def main(
# CHECK:       shared = T.alloc_buffer((64,), scope="shared.dyn")
# CHECK:       shared[threadIdx_x + 32] = shared[31 - threadIdx_x]
# CHECK:       shared[threadIdx_x] = shared[threadIdx_x // 2 + 32]
@T.prim_func
def reused(A: T.Buffer((32,))):
    t = T.launch_thread("threadIdx.x", 32)
    P = T.alloc_buffer((32,), scope="shared")
    Q = T.alloc_buffer((32,), scope="shared")
    R = T.alloc_buffer((32,), scope="shared.dyn")
    P[t] = A[t]
    Q[t] = P[31 - t]
    T.tvm_storage_sync("shared")
    R[t] = Q[t // 2]
    A[t] = R[t // 3]


# -----


# CHECK-LABEL: def main(
# CHECK:       shared = T.alloc_buffer((96,), scope="shared.dyn")
@T.prim_func
def all_alive(A: T.Buffer((32,))):
    t = T.launch_thread("threadIdx.x", 32)
    P = T.alloc_buffer((32,), scope="shared")
    Q = T.alloc_buffer((32,), scope="shared")
    R = T.alloc_buffer((32,), scope="shared.dyn")
    P[t] = A[t]
    Q[t] = P[31 - t]
    T.tvm_storage_sync("shared")
    R[t] = Q[t // 2]
    A[t] = R[t // 3] + P[t]


# -----


# CHECK: error: {{.*}} run flatten-buffer first
@T.prim_func
def too_early(A: T.Buffer((32,))):
    t = T.launch_thread("threadIdx.x", 32)
    P = T.alloc_buffer((32, 2), scope="shared")
    P[t, 0] = A[t]
    A[t] = P[t, 0]
