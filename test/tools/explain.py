# RUN: xtir explain %s --function scale | filecheck %s
# RUN: xtir explain %s --function scale --html %t.html > %t.txt
# RUN: filecheck %s --check-prefix=PAGE < %t.html
# RUN: xtir explain %s | filecheck %s --check-prefix=GRAPH
# RUN: xtir run %s --function scale --profile | filecheck %s --check-prefix=PROFILE
# RUN: xtir run %s --profile | filecheck %s --check-prefix=MODEL
@I.ir_module
class Module:
    @T.prim_func
    def scale(A: T.Buffer((64, 64)), B: T.Buffer((64, 64))):
        for i, j in T.grid(64, 64):
            with T.sblock("<script>B"):
                vi, vj = T.axis.remap("SS", [i, j])
                B[vi, vj] = A[vi, vj] * 2.0

    @R.function
    def main(x: R.Tensor((8, 32), "float32")):
        return R.nn.softmax(x)


# CHECK: FLOPs 4,096
# CHECK-NEXT: bytes 32,768
# CHECK: GFLOP/s
# CHECK: Matmul does not fit: no block sums products
# CHECK: Fallback matched.
# CHECK: sch.vectorize(
# CHECK: + {{.*}}T.vectorized(
# CHECK: as a transform script
# CHECK: tirx.FlattenBuffer
# CHECK: == Assembly
# PAGE-NOT: <script
# PAGE: &lt;script&gt;B
# PAGE-NOT: <script
# GRAPH: softmax{{.*}} rule Reduction
# GRAPH: LegalizeOps
# PROFILE: 100% {{.*}} scale
# MODEL: 100% {{.*}} softmax
