# RUN: %opt -p split-transposed-convolutions | filecheck %s

from xtir.script import relax as R


# Each of the 4 phases has 5 filters of 2 taps.
# CHECK-LABEL: @main
# CHECK: relax.nn.conv1d{{.*}} : !relax.tensor<[1, 20, n + 1], f32>
# CHECK: relax.strided_slice{{.*}} : !relax.tensor<[1, 5, n * 4], f32>
@R.function
def main(x: R.Tensor((1, 3, "n"), "float32"), w: R.Tensor((3, 5, 8), "float32")):
    return R.nn.conv1d_transpose(x, w, 4, 2)


# -----


# The second phase has one tap less.
# CHECK-LABEL: @main
# CHECK: relax.nn.conv1d
# CHECK: relax.nn.conv1d
# CHECK: relax.concat
@R.function
def main(x: R.Tensor((2, 4, 6), "float32"), w: R.Tensor((4, 3, 3), "float32")):
    return R.nn.conv1d_transpose(x, w, 2, 1, 1, groups=2)


# -----


# One has a dilation, and the other a phase with no tap.
# CHECK-LABEL: @main
# CHECK: relax.nn.conv1d_transpose
# CHECK-NEXT: relax.nn.conv1d_transpose
@R.function
def main(x: R.Tensor((1, 3, 6), "float32"), w: R.Tensor((3, 5, 2), "float32")):
    return R.nn.conv1d_transpose(x, w, 2, dilation=2), R.nn.conv1d_transpose(x, w, 3)
