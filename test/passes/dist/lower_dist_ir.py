# RUN: %opt -p propagate-sharding,legalize-redistribute,lower-global-view-to-local-view,lower-dist-ir | filecheck %s
# RUN: %opt -p lower-dist-ir | filecheck %s --check-prefix EARLY

from xtir.script import relax as R

ROW = R.device_mesh((2,))


# A column- and then row-sharded MLP needs exactly one all-reduce.
# EARLY: error: {{.*}}run propagate-sharding first
# CHECK: @main(%x: !relax.tensor<[n, 8], f32>, %w1: !relax.tensor<[8, 8], f32>, %b: !relax.tensor<[8], f32>, %w2: !relax.tensor<[8, 8], f32>) {{.*}}dist.spmd
# CHECK-NEXT: relax.matmul(%x, %w1)
# CHECK-NEXT: relax.add
# CHECK-NEXT: %h = relax.nn.relu
# CHECK-NEXT: %y = relax.matmul(%h, %w2)
# CHECK-NEXT: %[[SUM:.*]] = relax.ccl.allreduce %y sum over 0 of mesh [2]
# CHECK-NEXT: relax.return %[[SUM]]
@R.function
def main(
    x: R.Tensor(("n", 8), "float32"),
    w1: R.Tensor((8, 16), "float32"),
    b: R.Tensor((16,), "float32"),
    w2: R.Tensor((16, 8), "float32"),
):
    h = R.nn.relu(R.matmul(x, R.dist.annotate_sharding(w1, ROW, "S[1]")) + b)
    y = R.matmul(h, R.dist.annotate_sharding(w2, ROW, "S[0]"))
    return y


# -----

from xtir.script import relax as R

GRID = R.device_mesh((2, 2))


# EARLY: error: {{.*}}run lower-global-view-to-local-view first
# CHECK: @main(%x: !relax.tensor<[n_over_4], f32>)
@R.function
def main(x: R.DTensor(("n",), "float32", GRID, "S[0], S[0]")):
    return R.exp(x)


# -----

from xtir.script import relax as R

ROW = R.device_mesh((2,))


# CHECK: error: {{.*}}axis 0 of x has extent n * 2 + 1, which cannot be shown to divide into 2
@R.function
def main(x: R.DTensor(("n * 2 + 1",), "float32", ROW, "S[0]")):
    return x


# -----

from xtir.script import relax as R

ROW = R.device_mesh((2,))


# CHECK: error: {{.*}}the ranks may take different branches, so they cannot communicate here
@R.function
def main(x: R.DTensor((4,), "float32", ROW, "S[0]")):
    own = R.dist.to_local(x)
    if R.sum(own) > 1.0:
        y = R.ccl.allreduce(own, device_mesh=ROW)
    else:
        y = own
    return y
