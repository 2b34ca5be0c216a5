# RUN: %opt -p form-blocks | filecheck %s
# More programs are run in python/test_plain_loops.py.
from xtir.script import tirx as T


# CHECK-LABEL: @main
# CHECK:       stir.block "total_total" (S %vi < 4 = %i, R %vk < 8 = %k)
# CHECK-NEXT:  stir.init
# CHECK:       stir.block "total" (S
# CHECK:       stir.block "C" (S
@T.prim_func
def variable(A: T.Buffer((4, 8), "float32"), C: T.Buffer((4,), "float32")):
    for i in range(4):
        total = T.float32(1)
        for k in range(8):
            total = total + A[i, k]
        C[i] = total * total


# -----


# Each step needs the one before, so that loop stays around both nests.
# CHECK-LABEL: @main
# CHECK:       tirx.for %t
# CHECK:       stir.block "B"
# CHECK-NOT:   tirx.for %t
# CHECK:       stir.block "A"
@T.prim_func
def steps(A: T.Buffer((8,), "float32"), B: T.Buffer((8,), "float32")):
    for t in range(3):
        for i in range(8):
            B[i] = A[7 - i] + 1
        for i in range(8):
            A[i] = B[i]


# -----


# A bound that depends on a loop, and a loop that has a kind.
# CHECK-LABEL: @main
# CHECK-NOT:   stir.block
@T.prim_func
def kept(A: T.Buffer((8, 8), "float32")):
    for i in range(8):
        for j in range(i):
            A[i, j] = 0
    for i in T.parallel(8):
        A[i, i] = 1
