# RUN: %opt -p 'lower-opaque-block,unify-thread-binding,inject-ptx-async-copy' -t tvmscript | filecheck %s
from xtir.script import tirx as T


# CHECK-LABEL: def main(
# CHECK:       S[threadIdx_x] = T.ptx_async_copy(A[threadIdx_x], dtype="float32")
# CHECK-NEXT:  T.ptx_commit_group()
# CHECK-NEXT:  T.ptx_wait_group(0)
@T.prim_func
def copied(A: T.Buffer((32,)), B: T.Buffer((32,))):
    t = T.launch_thread("threadIdx.x", 32)
    S = T.alloc_buffer((32,), scope="shared")
    with T.attr(0, "async_scope", 1):
        S[t] = A[t]
    T.tvm_storage_sync("shared")
    B[t] = S[31 - t]


# -----


# CHECK-LABEL: def main(
# CHECK:       T.ptx_async_copy(T.if_then_else(
@T.prim_func
def padded(A: T.Buffer((32,)), B: T.Buffer((32,))):
    t = T.launch_thread("threadIdx.x", 32)
    S = T.alloc_buffer((32,), scope="shared")
    with T.attr(0, "async_scope", 1):
        S[t] = T.if_then_else(t < 9, A[t], 0.0)
    T.tvm_storage_sync("shared")
    B[t] = S[31 - t]


# -----


# CHECK-LABEL: def main(
# CHECK-NOT:   T.ptx
@T.prim_func
def computed(A: T.Buffer((32,)), B: T.Buffer((32,))):
    t = T.launch_thread("threadIdx.x", 32)
    S = T.alloc_buffer((32,), scope="shared")
    with T.attr(0, "async_scope", 1):
        S[t] = A[t] * 2.0
    T.tvm_storage_sync("shared")
    B[t] = S[31 - t]
