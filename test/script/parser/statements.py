# RUN: %opt --print-debuginfo | filecheck %s

from xtir.script import tirx as T


# Index arithmetic stays an expression, a guarded load stays in its branch, and ops know their line.
# CHECK-LABEL: @main(%n: index
# CHECK:         tirx.assume_shape %A[%n]
# CHECK:         tirx.for %i from 1 < %n step 2 {
# CHECK-NEXT:      tirx.test %i < %n - 1
# CHECK-NEXT:      tirx.if %{{.*}} -> f32 {
# CHECK-NEXT:        tirx.load %A[%i + 1]
@T.prim_func
def shift(a: T.handle):
    n = T.int64()
    A = T.match_buffer(a, (n,))
    for i in range(1, n, 2):
        following = i + 1
        # CHECK: tirx.store %{{.*}}, %A[%i] loc("{{.*}}statements.py":[[# @LINE + 1]]:9)
        A[i] = T.if_then_else(following < n, A[following], 0)


# -----


@T.prim_func
def stop_early(A: T.Buffer((4,))):
    for i in range(4):
        # CHECK: error: {{.*}}statements.py:[[# @LINE + 1]]:9: `return` is not supported
        return
