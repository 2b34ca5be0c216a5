# RUN: %opt -p group-concat-operands | filecheck %s

from xtir.script import relax as R


# CHECK: [[A:%.*]] = relax.concat({{.*}}) {axis = 1 : i64} : {{.*}}[n, 64]
# CHECK-NEXT: [[B:%.*]] = relax.concat({{.*}}) {axis = 1 : i64} : {{.*}}[n, 64]
# CHECK-NEXT: [[C:%.*]] = relax.concat(%x, %y) {axis = 1 : i64}
# CHECK-NEXT: relax.concat([[A]], [[B]], [[C]]) {axis = 1 : i64} : {{.*}}[n, 132]
# CHECK-NEXT: relax.return
@R.function
def main(x: R.Tensor(("n", 1), "float32"), y: R.Tensor(("n", 3), "float32")):
    return R.concat([x, y] * 33, 1)


# -----


# CHECK-COUNT-3: relax.stack
# CHECK-NEXT: relax.concat({{.*}}) {axis = -1 : i64} : {{.*}}[2, 66]
@R.function
def main(x: R.Tensor((2,), "float32"), y: R.Tensor((2,), "float32")):
    return R.stack([x, y] * 33, -1)


# -----


# CHECK: relax.func @main
# CHECK-NEXT: relax.concat
# CHECK-NEXT: relax.return
@R.function
def main(x: R.Tensor((2,), "float32"), y: R.Tensor((2,), "float32")):
    return R.concat([x, y] * 32)
