# RUN: %opt -p 'unify-thread-binding,lower-thread-allreduce' -t tvmscript | filecheck %s
from xtir.script import tirx as T


# CHECK-LABEL:   def main(
# CHECK-NOT:     scope="shared"
# CHECK-COUNT-3: T.tvm_warp_shuffle_xor(
# CHECK-NOT:     tvm_storage_sync
@T.prim_func
def one_warp(A: T.Buffer((8,)), B: T.Buffer((1,))):
    for t in T.thread_binding(8, thread="threadIdx.x"):
        B[0] = B[0] + A[t]


# -----


# CHECK-LABEL: def main(
# CHECK:       partials = T.alloc_buffer((3,), scope="shared")
# CHECK:       T.tvm_storage_sync("shared")
# CHECK:       T.max(T.max(partials[0], partials[1]), partials[2])
@T.prim_func
def three_warps(A: T.Buffer((96,)), B: T.Buffer((1,))):
    for t in T.thread_binding(96, thread="threadIdx.x"):
        B[0] = T.max(B[0], A[t])


# -----


# CHECK: error: {{.*}} a reduction across threads needs a constant number of them
@T.prim_func
def symbolic(n: T.int64, B: T.Buffer((1,))):
    t = T.launch_thread("threadIdx.x", n)
    B[0] = T.thread_allreduce("arith.addf", T.Cast("float32", t), "threadIdx.x")
