# RUN: %opt -p 'unify-thread-binding,thread-sync,thread-sync{storage-scope="warp"},thread-sync{storage-scope="shared.dyn"}' -t tvmscript | filecheck %s
# RUN: not xtir-opt %s -p 'thread-sync{storage-scope="local"}' 2>&1 | filecheck %s --check-prefix OPTION
from xtir.script import tirx as T


# OPTION:      storage_scope is one of shared, shared.dyn, warp, global, not 'local'
# CHECK-LABEL: def main(
# CHECK:       for i in range(4):
# CHECK:       T.tvm_storage_sync("shared")
# CHECK-NEXT:  S[threadIdx_x] =
# CHECK-NEXT:  T.tvm_storage_sync("shared")
# CHECK-NEXT:  if threadIdx_x < 5:
@T.prim_func
def in_a_loop(A: T.Buffer((4, 32))):
    t = T.launch_thread("threadIdx.x", 32)
    S = T.alloc_buffer((32,), scope="shared")
    for i in range(4):
        S[t] = A[i, t]
        if t < 5:
            A[i, t] = S[31 - t]


# -----


# CHECK-LABEL: def main(
# CHECK-NOT:   tvm_storage_sync
@T.prim_func
def own_elements(A: T.Buffer((32,))):
    t = T.launch_thread("threadIdx.x", 32)
    S = T.alloc_buffer((32,), scope="shared")
    S[t] = A[t]
    A[t] = S[t] * 2.0


# -----


# CHECK-LABEL: def main(
# CHECK:       T.tvm_storage_sync("warp")
# CHECK:       T.tvm_storage_sync("shared.dyn")
@T.prim_func
def other_scopes(A: T.Buffer((32,))):
    t = T.launch_thread("threadIdx.x", 32)
    W = T.alloc_buffer((32,), scope="warp")
    D = T.alloc_buffer((32,), scope="shared.dyn")
    W[t] = A[t]
    D[t] = W[31 - t]
    A[t] = D[t // 2]
