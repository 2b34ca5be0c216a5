# RUN: %opt -p 'unify-thread-binding,decorate-device-scope' -t tvmscript | filecheck %s
from xtir.script import tirx as T


# CHECK-LABEL: def main(
# CHECK-NEXT:  for step in range(2):
# CHECK-NEXT:  T.launch_thread("blockIdx.x", 1)
# CHECK-NEXT:  A[0] = A[7]
# CHECK-NEXT:  T.launch_thread("blockIdx.x", 8)
@T.prim_func
def between(A: T.Buffer((8,))):
    for step in range(2):
        A[0] = A[7]
        for b in T.thread_binding(8, thread="blockIdx.x"):
            A[b] += 1.0


# -----


# CHECK-LABEL: def main(
# CHECK-NEXT:  T.launch_thread("blockIdx.x", 1)
# CHECK-NEXT:  for i in range(8):
@T.prim_func
def unbound(A: T.Buffer((8,))):
    for i in range(8):
        A[i] += 1.0
