# RUN: %opt -p 'legalize-ops,lower-to-plan,static-plan-block-memory' | filecheck %s
# RUN: %opt -p static-plan-block-memory | filecheck %s --check-prefix EARLY

from xtir.script import relax as R


# EARLY: error: {{.*}}run lower-to-plan first
# CHECK: func.func @main
# CHECK: %memory = tirx.alloc [max(%n * 32, %m * 4)] : memref<?xi8>
# CHECK: %a = plan.view %memory[%n, 8] : memref<?x8xf32>
# CHECK: %b = plan.view %memory_1[8] : memref<8xf32>
# CHECK: %c = plan.view %memory[%m] : memref<?xf32>
# CHECK: %d = plan.view %memory_1[%m] : memref<?xf64>
@R.function
def main(x: R.Tensor(("n", 8), "float32"), i: R.Tensor(("m",), "int64")):
    a = R.exp(x)
    b = R.sum(a, 0)
    c = R.take(b, i)
    d = c.astype("float64")
    return -d
