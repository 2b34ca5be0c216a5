# RUN: %opt -p 'instrument-bound-checkers' -t tvmscript | filecheck %s
from xtir.script import tirx as T


# CHECK:      T.check_index(i + 1, 5, "axis 0 of A, of size 5")
# CHECK:      T.check_index(i, 4, "axis 0 of B, of size 4")
# CHECK:      while T.bool(True):
# CHECK-NEXT:   T.check_index(0, 4,
# CHECK:          break
@T.prim_func
def proved(A: T.Buffer((5,)), B: T.Buffer((4,))):
    for i in range(4):
        B[i] = A[i + 1]
    while B[0] < 9.0:
        B[0] += 1.0
