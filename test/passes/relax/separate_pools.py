# RUN: %opt -p separate-pools | filecheck %s

from xtir.script import relax as R


# CHECK-LABEL: @main
# CHECK: relax.nn.max_pool2d{{.*}} : !relax.tensor<[1, 2, 4, 9], f32>
# CHECK-NEXT: relax.nn.max_pool2d{{.*}} : !relax.tensor<[1, 2, 4, 5], f32>
# CHECK-NEXT: relax.nn.avg_pool2d
# CHECK-NEXT: relax.nn.avg_pool2d
@R.function
def main(x: R.Tensor((1, 2, 7, 9), "float32")):
    return R.nn.max_pool2d(x, 5, 2, 2), R.nn.avg_pool2d(x, (3, 4), 2, [1, 2, 0, 1], ceil_mode=True)


# -----


# Windows that do not overlap, a small one over channels, and an average that is truncated.
# CHECK-LABEL: @main
# CHECK-COUNT-3: _pool2d
# CHECK-NOT: _pool2d
@R.function
def main(x: R.Tensor((1, 6, 6, 6), "float32"), y: R.Tensor((1, 2, 7, 9), "int32")):
    return R.nn.max_pool2d(x, 2, 2), R.nn.max_pool2d(x, 3, layout="NHWC"), R.nn.avg_pool2d(y, 5)
