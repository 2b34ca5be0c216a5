# RUN: %opt -p 'renormalize-split-pattern' -t tvmscript | filecheck %s
from xtir.script import tirx as T


# CHECK: B[i] = A[i // n % m, 0]
@T.prim_func
def symbolic(A: T.Buffer(("m", "n")), B: T.Buffer((900,))):
    m, n = T.int64(), T.int64()
    for i in range(900):
        B[i] = A[i % (m * n) // n, 0]


# -----


# CHECK: B[i, j] = A[(i * 3 + j) // 4 % 6]
@T.prim_func
def lower_digit(A: T.Buffer((6,)), B: T.Buffer((40, 3))):
    for i, j in T.grid(40, 3):
        B[i, j] = A[(i % 8 * 3 + j) // 4]


# -----


# The lower digit may carry.
# CHECK: B[i, j] = A[{{.*}}i % 8 * 3{{.*}} // 4]
@T.prim_func
def carries(A: T.Buffer((7,)), B: T.Buffer((40, 5))):
    for i, j in T.grid(40, 5):
        B[i, j] = A[(i % 8 * 3 + j) // 4]
