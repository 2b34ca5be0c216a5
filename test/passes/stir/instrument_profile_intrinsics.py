# RUN: %opt -p 'instrument-profile-intrinsics' -t tvmscript | filecheck %s
# RUN: %opt -p 'instrument-profile-intrinsics{max-depth=2}' -t tvmscript | filecheck %s --check-prefix DEEP
from xtir.script import tirx as T


# CHECK:      T.start_profile_intrinsic("total")
# CHECK-NEXT: T.start_profile_intrinsic("1 parallel loop i, line {{[0-9]+}}")
# CHECK-NEXT: for i in T.parallel(2):
# CHECK-NOT:  start_profile
# CHECK:      T.end_profile_intrinsic("1 parallel
# CHECK-NEXT: for k in range(2):
# CHECK:      T.end_profile_intrinsic("total")
# DEEP:       T.start_profile_intrinsic("1.1 loop j
@T.prim_func
def timed(A: T.Buffer((2, 500))):
    for i in T.parallel(2):
        for j in range(500):
            A[i, j] += 1.0
    for k in range(2):
        A[k, 0] = 0.0
