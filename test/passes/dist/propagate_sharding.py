# RUN: %opt -p propagate-sharding 2>&1 | filecheck %s

from xtir.script import relax as R

ROW = R.device_mesh((2,))


# One annotation places what comes before it and what comes after.
# CHECK: @main(%x: !relax.tensor<[4, 8], f32, mesh [2] "R">, %w1: !relax.tensor<[8, 16], f32, mesh [2] "S[1]">, %w2: !relax.tensor<[16, 8], f32, mesh [2] "S[0]">)
# CHECK-NOT: relax.dist
# CHECK: %y = relax.matmul({{.*}}) : !relax.tensor<[4, 8], f32, mesh [2] "R">
@R.function
def main(x: R.Tensor((4, 8), "float32"), w1: R.Tensor((8, 16), "float32"), w2: R.Tensor((16, 8), "float32")):
    h = R.dist.annotate_sharding(R.nn.relu(R.matmul(x, w1)), ROW, "S[1]")
    y = R.matmul(h, w2)
    return y


# -----

from xtir.script import relax as R

ROW = R.device_mesh((2,))


# CHECK: relax.func @main
# CHECK: relax.if
# CHECK: relax.dist.redistribute %x, mesh [2] "R"
# CHECK: else
# CHECK: relax.exp(%x) : !relax.tensor<[4], f32, mesh [2] "S[0]">
@R.function
def main(x: R.DTensor((4,), "float32", ROW, "S[0]"), c: R.Tensor((), "bool")):
    if c:
        y = R.dist.redistribute(x, ROW, "R")
    else:
        y = R.exp(x)
    return y


# -----

from xtir.script import relax as R

ROW = R.device_mesh((2,))


# CHECK: error: {{.*}}the shardings of add conflict: mesh axis 0 splits x on axis 0 and y on axis 1; use R.dist.redistribute
@R.function
def main(x: R.DTensor((4, 4), "float32", ROW, "S[0]"), y: R.DTensor((4, 4), "float32", ROW, "S[1]")):
    return x + y


# -----

from xtir.script import relax as R

ROW = R.device_mesh((2,))


# CHECK: error: {{.*}}x is sharded on axis 0 along mesh axis 0, which conflicts with this annotation of axis 1
@R.function
def main(x: R.DTensor((4, 4), "float32", ROW, "S[0]")):
    return R.dist.annotate_sharding(x, ROW, "S[1]")


# -----

from xtir.script import relax as R

ROW = R.device_mesh((2,))


# CHECK: error: {{.*}}reshape with x on axis 0 sharded would split axis 0 of heads, but its extent 3 does not divide into 2
@R.function
def main(x: R.DTensor((12,), "float32", ROW, "S[0]")):
    heads = R.reshape(x, (3, 4))
    return heads


# -----

from xtir.script import relax as R

ROW = R.device_mesh((2,))


# CHECK: error: {{.*}}x is sharded, but stands beside a rank's own tensor
@R.function
def main(x: R.DTensor((4, 1), "float32", ROW, "S[0]")):
    return x + R.sum(R.dist.to_local(x))
