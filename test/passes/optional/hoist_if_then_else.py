# RUN: %opt -p 'hoist-if-then-else' -t tvmscript | filecheck %s
# RUN: %opt -p 'hoist-if-then-else{variant="basic"}' -t tvmscript | filecheck %s --check-prefix BASIC
# RUN: %opt -p 'hoist-if-then-else' --config 's_tir.HoistIfThenElse={"support_block_scope_hoisting": true}' -t tvmscript | filecheck %s --check-prefix THREADS
# RUN: not xtir-opt %s -p 'hoist-if-then-else{variant="fancy"}' 2>&1 | filecheck %s --check-prefix BAD
from xtir.script import tirx as T


# CHECK:      for i in range(4):
# CHECK-NEXT:   if i < 2:
# CHECK-NEXT:     for j, k in T.grid(5, 6):
# CHECK:        else:
# CHECK-NEXT:     for j, k in T.grid(5, 6):
# CHECK:        if i < 3:
# CHECK-NEXT:     for j in range(5):
# CHECK-NEXT:       if j < 4:
# CHECK:      for i in range(4):
# CHECK-NEXT:   if A[0, 0, 0] <
# CHECK:      for j in range(5):
# CHECK-NEXT:   if t < 2:
# BASIC:      if i < 2:
# BASIC-NEXT:   for j, k in T.grid(5, 6):
# BASIC:      if i < 3 and j < 4:
# THREADS:      if t < 2:
# THREADS-NEXT:   for j in range(5):
# BAD: the variant of HoistIfThenElse is "basic" or None, not 'fancy'
@T.prim_func
def branches(A: T.Buffer((4, 5, 6))):
    for i, j, k in T.grid(4, 5, 6):
        if i < 2:
            A[i, j, k] = 1.0
        else:
            A[i, j, k] += 1.0
    for i, j in T.grid(4, 5):
        if i < 3 and j < 4:
            A[i, j, 0] *= 2.0
    for i in range(4):
        if A[0, 0, 0] < 3.0:
            A[i, 0, 0] += 5.0
    for t in T.thread_binding(4, "threadIdx.x"):
        for j in range(5):
            if t < 2:
                A[t, j, 1] = 3.0


# -----


# CHECK: error: {{.*}} hoist-if-then-else cannot handle stir.block; run lower-opaque-block first
@T.prim_func
def block(A: T.Buffer((1,))):
    with T.sblock("b"):
        A[0] = 1.0
