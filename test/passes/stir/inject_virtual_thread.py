# RUN: %opt -p 'inject-virtual-thread' -t tvmscript | filecheck %s
from xtir.script import tirx as T


# The row of W is the same for both, so it is copied once.
# CHECK:      row = T.alloc_buffer((4,))
# CHECK-NEXT: total = T.alloc_buffer((2, 1))
# CHECK-NEXT: for v in T.unroll(2):
# CHECK-NEXT:   total[v, 0] = T.float32(0.0)
# CHECK-NEXT: for k in range(4):
# CHECK-NEXT:   row[k] = W[k]
# CHECK-NEXT:   for v in T.unroll(2):
# CHECK-NEXT:     total[v, 0] = total[v, 0] + A[v, k] * row[k]
@T.prim_func
def interleaved(A: T.Buffer((2, 4)), W: T.Buffer((4,)), B: T.Buffer((2,))):
    for v in T.thread_binding(2, "vthread.x"):
        row = T.alloc_buffer((4,))
        total = T.alloc_buffer((1,))
        total[0] = 0.0
        for k in range(4):
            row[k] = W[k]
            total[0] += A[v, k] * row[k]
        B[v] = total[0]


# -----


# A value that lives across statements keeps them together, so each thread needs its own counter.
# CHECK: count = T.alloc_buffer((3, 1))
# CHECK: for v in T.unroll(3):
# CHECK:   for k in range(v):
@T.prim_func
def live_value(A: T.Buffer((3,))):
    for v in T.thread_binding(3, "vthread"):
        count = T.alloc_buffer((1,))
        count[0] = 0.0
        old = A[v]
        count[0] += 1.0
        A[v] = old + count[0]
        for k in range(v):
            A[v] += 1.0


# -----


# CHECK: for v, k in T.grid(3, 2):
@T.prim_func
def dependent(A: T.Buffer((4,))):
    for v in T.thread_binding(3, "vthread"):
        for k in range(2):
            A[v + 1] += A[v]
