# RUN: %opt -p convert-to-channel-blocks,dead-code-elimination | filecheck %s

from xtir.script import relax as R


# CHECK: relax.func @main
# CHECK: relax.nn.pad(%x)
# CHECK: relax.nn.conv2d({{.*}}data_layout = "NCHW4c", kernel_layout = "OIHW4o"{{.*}} : !relax.tensor<[n, 2, 4, 5, 4], f32>
# CHECK-NEXT: relax.nn.relu
# CHECK-NEXT: relax.nn.max_pool2d({{.*}}layout = "NCHW4c"
# CHECK-NEXT: relax.permute_dims
@R.function
def main(x: R.Tensor(("n", 3, 6, 7), "float32"), w: R.Tensor((8, 3, 3, 3), "float32")):
    return R.nn.max_pool2d(R.nn.relu(R.nn.conv2d(x, w)), 2, 2)


# -----


# Six filters fill no whole pixels, and two groups are neither dense nor depthwise.
# CHECK: relax.func @main
# CHECK-NOT: NCHW4c
@R.function
def main(
    x: R.Tensor((1, 4, 3, 3), "float32"),
    six: R.Tensor((6, 4, 1, 1), "float32"),
    pairs: R.Tensor((4, 2, 1, 1), "float32"),
):
    return R.nn.conv2d(x, six), R.nn.conv2d(x, pairs, groups=2)
