# RUN: %opt -p 'hoist-expression' -t tvmscript | filecheck %s
# RUN: %opt -p 'hoist-expression{hoisted-conditionals=1 hoisted-let-bindings=0}' -t tvmscript | filecheck %s --check-prefix LITTLE
# RUN: %opt -p 'hoist-expression' --config 's_tir.HoistExpression={"hoisted_let_bindings": 1}' -t tvmscript | filecheck %s --check-prefix NEEDED
from xtir.script import tirx as T


# CHECK:      scale: T.let[T.float32] = x * x
# CHECK-NEXT: for i in range(4):
# CHECK-NEXT:   if i < 2:
# CHECK-NEXT:     for j in range(5):
# CHECK-NEXT:       A[i, j] = A[i, j] * scale
# CHECK:      if big > T.float32(1.0):
# CHECK-NEXT:   for i in range(4):
# LITTLE:      for i, j in T.grid(4, 5):
# LITTLE:        T.if_then_else(i < 2
# LITTLE:      for i in range(4):
# LITTLE:        if big >
# NEEDED:      for j in range(5):
# NEEDED-NEXT:   scale: T.let
# NEEDED:      if big >
# NEEDED-NEXT:   for i in range(4):
@T.prim_func
def values(A: T.Buffer((4, 5)), x: T.float32):
    for i, j in T.grid(4, 5):
        scale = x * x
        A[i, j] = T.if_then_else(i < 2, A[i, j] * scale, scale)
    for i in range(4):
        big = x + 9.0
        if big > 1.0:
            A[i, 0] += big
