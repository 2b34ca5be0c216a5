# RUN: %opt -p 'lift-thread-binding' -t tvmscript | filecheck %s
from xtir.script import tirx as T


# CHECK-LABEL: def main(
# CHECK-NEXT:  thread="blockIdx.x"
# CHECK-NEXT:  thread="threadIdx.x"
# CHECK-NEXT:  for step in range(3):
@T.prim_func
def lifted(A: T.Buffer((4, 8))):
    for step in range(3):
        for b in T.thread_binding(4, thread="blockIdx.x"):
            for t in T.thread_binding(8, thread="threadIdx.x"):
                A[b, t] += 1.0
            for u in T.thread_binding(8, thread="threadIdx.x"):
                A[b, u] *= 2.0


# -----


# A step reads what another block wrote in the last one.
# CHECK-LABEL: def main(
# CHECK-NEXT:  for step in range(3):
# CHECK-NEXT:  thread="blockIdx.x"
@T.prim_func
def stays(A: T.Buffer((4, 4))):
    for step in range(3):
        for b in T.thread_binding(4, thread="blockIdx.x"):
            A[step + 1, b] = A[step, 3 - b]
