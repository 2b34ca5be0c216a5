# RUN: %opt -p 'inject-software-pipeline' -t tvmscript | filecheck %s
from xtir.script import tirx as T


# CHECK-LABEL: def main
# CHECK:      S = T.alloc_buffer((2, 1))
# CHECK:      for i in range(1):
# CHECK-NEXT:   S[i % 2, 0] = A[i] *
# CHECK-NEXT: for i in range(15):
# CHECK-NEXT:   S[(i + 1) % 2, 0] = A[i + 1] *
# CHECK-NEXT:   B[i] = S[i % 2, 0] +
# CHECK-NEXT: for i in range(1):
# CHECK-NEXT:   B[i + 15] =
@T.prim_func
def two_stages(A: T.Buffer((16,)), B: T.Buffer((16,))):
    for i in T.serial(16, annotations={"software_pipeline_stage": [0, 1], "software_pipeline_order": [0, 1]}):
        S = T.alloc_buffer((1,))
        S[0] = A[i] * 2.0
        B[i] = S[0] + 1.0


# -----


# The consumer comes first in each step, so one version of S is enough. The length is symbolic.
# CHECK-LABEL: def main
# CHECK:      S = T.alloc_buffer((T.int64(1),))
# CHECK-NEXT: U = T.alloc_buffer((T.int64(3), T.int64(1)))
# CHECK:      for i in range(n - 3):
# CHECK:        for scope in T.serial(T.int64(1), annotations={"async_scope": 1}):
@T.prim_func
def reordered(A: T.Buffer(("n",)), B: T.Buffer(("n",))):
    n = T.int64()
    S = T.alloc_buffer((1,))
    U = T.alloc_buffer((1,))
    for i in T.serial(
        n,
        annotations={
            "software_pipeline_stage": [0, 1, 3],
            "software_pipeline_order": [1, 0, 2],
            "software_pipeline_async_stages": [0],
        },
    ):
        last = n - 1 - i
        S[0] = A[last]
        U[0] = S[0] * 2.0
        B[last] = U[0] + 1.0


# -----


# The inner pipeline counts as three statements, and the loop is shorter than its stages are deep.
# CHECK-LABEL: def main
# CHECK: S = T.alloc_buffer((4, 2, 1))
@T.prim_func
def nested(A: T.Buffer((2, 4)), B: T.Buffer((2, 4))):
    for i in T.serial(
        2, annotations={"software_pipeline_stage": [0, 0, 3, 3], "software_pipeline_order": [0, 1, 2, 3]}
    ):
        B[i, 0] = 0.0
        for j in T.serial(4, annotations={"software_pipeline_stage": [0, 1]}):
            S = T.alloc_buffer((1,))
            S[0] = A[i, j]
            B[i, j] += S[0]


# -----


# CHECK: error: {{.*}} the loop i cannot be pipelined: statement 0 would touch an element of A before statement 1 of an earlier iteration
@T.prim_func
def carried(A: T.Buffer((17,))):
    for i in T.serial(16, annotations={"software_pipeline_stage": [0, 1]}):
        S = T.alloc_buffer((1,))
        S[0] = A[i]
        A[i + 1] = S[0] + 1.0


# -----


# CHECK: error: {{.*}} statement 1 would touch an element of S before statement 0 of the same iteration
@T.prim_func
def backwards(A: T.Buffer((16,))):
    for i in T.serial(16, annotations={"software_pipeline_stage": [1, 0]}):
        S = T.alloc_buffer((1,))
        S[0] = A[i]
        A[i] = S[0] + 1.0


# -----


# CHECK: error: {{.*}} statements share a value that depends on what the loop writes
@T.prim_func
def shared_load(A: T.Buffer((16,)), B: T.Buffer((16,))):
    for i in T.serial(16, annotations={"software_pipeline_stage": [0, 1]}):
        old = A[i]
        A[i] = 0.0
        B[i] = old


# -----


# CHECK: error: {{.*}} need a number for each of its 1 statements
@T.prim_func
def miscounted(A: T.Buffer((16,))):
    for i in T.serial(16, annotations={"software_pipeline_stage": [0, 1]}):
        A[i] = 0.0


# -----


# CHECK-LABEL: def main
# CHECK: held = T.{{.*}}alloc_buffer((2, 1), "int32"
# CHECK: for k in range(11):
# CHECK: held[(k + 1) % 2, 0] = X[k + 1]
# CHECK: Y[k] = held[k % 2, 0]
@T.prim_func
def in_one_block(X: T.Buffer((12,), "int32"), Y: T.Buffer((12,), "int32")):
    for k in T.serial(12, annotations={"software_pipeline_stage": [0, 1]}):
        with T.sblock("step"):
            held = T.sblock_alloc_buffer((1,), "int32", scope="local")
            with T.sblock("fetch"):
                held[0] = X[k] + 5
            with T.sblock("use"):
                Y[k] = held[0] * 2


# -----


# CHECK-LABEL: def main
# CHECK-DAG: row = T.{{.*}}alloc_buffer((2, 4), "int32"
# CHECK-DAG: one = T.{{.*}}alloc_buffer((2, 1), "int32"
# CHECK-NOT: software_pipeline
@T.prim_func
def nested_in_blocks(X: T.Buffer((6, 4), "int32"), Y: T.Buffer((6, 4), "int32")):
    for i in T.serial(6, annotations={"software_pipeline_stage": [0, 1, 1, 1]}):
        with T.sblock("outer"):
            row = T.sblock_alloc_buffer((4,), "int32")
            for j in range(4):
                with T.sblock("fetch"):
                    row[j] = X[i, j]
            with T.sblock("rest"):
                for j in T.serial(4, annotations={"software_pipeline_stage": [0, 1]}):
                    with T.sblock("inner"):
                        one = T.sblock_alloc_buffer((1,), "int32")
                        one[0] = row[j] * 3
                        Y[i, j] = one[0] + 1
