# RUN: %opt -p 'loop-partition{partition-const-loop=false unroll-loop-with-partition-hint-no-interval=true}' -t tvmscript | filecheck %s
# RUN: %opt -p 'loop-partition' --config 's_tir.LoopPartition={"no_unroll_loop_with_extent_one": false}' -t tvmscript | filecheck %s --check-prefix SINGLE
from xtir.script import tirx as T


# CHECK:      for i in range(8):
# CHECK-NEXT:   if i < 7:
# CHECK:      for j in T.serial(6, annotations
# CHECK:      for k in T.unroll(2, annotations
# SINGLE:     for i in range(7):
# SINGLE-NOT: for i
# SINGLE:     A[7] = T.float32(2.0)
@T.prim_func
def guarded(A: T.Buffer((8,))):
    for i in range(8):
        if i < 7:
            A[i] += 1.0
        else:
            A[i] = 2.0
    for j in T.serial(8, annotations={"pragma_loop_partition_hint": 1}):
        if j < 6:
            A[j] += 1.0
    for k in T.serial(2, annotations={"pragma_loop_partition_hint": 1}):
        A[k] += 1.0
