# RUN: %opt -p 'remove-assume' -t tvmscript | filecheck %s
from xtir.script import tirx as T


# CHECK-LABEL: def main
# CHECK-NEXT:  A[0] = A[1]
@T.prim_func
def promised(A: T.Buffer((4,))):
    for i in range(4):
        T.assume(i < 2 or A[i] == 0.0)
    A[0] = A[1]
