# RUN: %opt -p 'split-host-device' -t tvmscript | filecheck %s
from xtir.script import tirx as T


# CHECK-LABEL: def main(
# CHECK:       T.call_kernel("main_kernel",
# CHECK-LABEL: def main_kernel(
# CHECK:       "tirx.is_global_func": True
# CHECK:       T.launch_thread("blockIdx.x", n)
@T.prim_func
def scale(a: T.handle, factor: T.float32):
    n = T.int64()
    A = T.match_buffer(a, (n,))
    b = T.launch_thread("blockIdx.x", n)
    A[b] = A[b] * factor


# -----


# CHECK: error: {{.*}} run unify-thread-binding first
@T.prim_func
def too_early(A: T.Buffer((8,))):
    for b in T.thread_binding(8, thread="blockIdx.x"):
        A[b] = 1.0
