# RUN: %opt -p 'inject-double-buffer' -t tvmscript | filecheck %s
# RUN: %opt -p 'inject-double-buffer{split-loop=2},stmt-simplify' -t tvmscript | filecheck %s --check-prefix TWICE
# RUN: %opt -p 'inject-double-buffer{strict=false}' 2>&1 | filecheck %s --check-prefix LENIENT
from xtir.script import tirx as T


# CHECK: S = T.alloc_buffer((2, 4))
# CHECK: for i in range(7):
# CHECK:   S[(i + 1) % 2, j] = A[i + 1, j]
# CHECK:   B[j] = B[j] + S[i % 2, 3 - j]
# TWICE: for i in range(4):
# TWICE:   S[1, j] = A[i * 2 + 1, j]
# TWICE:   S[0, j] = A[i * 2 + 2, j]
@T.prim_func
def ahead(A: T.Buffer((9, 4)), B: T.Buffer((4,))):
    for i in range(8):
        S = T.alloc_buffer((4,))
        with T.attr(S.data, "double_buffer_scope", 1):
            for j in range(4):
                S[j] = A[i, j]
        for j in range(4):
            B[j] += S[3 - j]


# -----


# CHECK: error: {{.*}} this cannot be double buffered: statement 0 would touch an element of A
# LENIENT: warning: {{.*}} this cannot be double buffered
@T.prim_func
def carried(A: T.Buffer((9, 4)), B: T.Buffer((4,))):
    for i in range(8):
        S = T.alloc_buffer((4,))
        with T.attr(S.data, "double_buffer_scope", 1):
            for j in range(4):
                S[j] = A[i, j]
        for j in range(4):
            A[i + 1, j] = S[3 - j]


# -----


# CHECK: error: {{.*}} it must fill a temporary that is used in one loop around it
@T.prim_func
def no_loop(A: T.Buffer((4,))):
    with T.sblock("fill"):
        T.sblock_attr({"double_buffer_scope": 0})
        A[0] = 1.0
