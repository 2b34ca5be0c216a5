# RUN: %opt -p 'annotate-irregular-loop' -t tvmscript | filecheck %s
from xtir.script import tirx as T


# CHECK-LABEL: def main
# CHECK: for i in range(4):
# CHECK:   running[0] = T.bool(True)
# CHECK:   for j in T.serial(9, annotations={"irregular_loop_mark": 1}):
# CHECK:     if running[0]:
@T.prim_func
def prefix(A: T.Buffer((4, 9)), B: T.Buffer((4,))):
    for i in range(4):
        for j in range(9):
            if A[i, j] > 2.0:
                break
            B[i] += A[i, j]


# -----


# CHECK-LABEL: def main
# CHECK-NOT: irregular_loop_mark
@T.prim_func
def regular(A: T.Buffer((9,)), B: T.Buffer((9,))):
    for j in range(9):
        if A[j] > 2.0:
            continue
        B[j] = A[j]
    for j in range(9):
        if A[j] > 0.0:
            B[j] += 1.0
    for j in range(9):
        if A[0] > 0.0:
            B[j] += 1.0
        A[0] = B[j]
