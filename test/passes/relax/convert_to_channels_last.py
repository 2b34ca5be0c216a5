# RUN: %opt -p fold-constant,convert-to-channels-last,dead-code-elimination | filecheck %s

from xtir.script import relax as R


# The first convolution reads its few channels where they are, and only the result is turned back.
# CHECK: relax.func @main
# CHECK-NOT: permute_dims
# CHECK: relax.nn.conv2d(%x, {{.*}}out_layout = "NHWC"
# CHECK-NEXT: relax.nn.relu
# CHECK-NEXT: relax.nn.max_pool2d({{.*}}layout = "NHWC"
# CHECK-NEXT: relax.concat({{.*}}axis = 3
# CHECK-NEXT: relax.permute_dims({{.*}}[0 : i64, 3 : i64, 1 : i64, 2 : i64]
@R.function
def main(x: R.Tensor(("n", 1, 4, 4), "float32")):
    y = R.nn.conv2d(x, R.reshape(R.arange(8, dtype="float32"), (8, 1, 1, 1)))
    z = R.nn.max_pool2d(R.nn.relu(y), 2)
    return R.concat([z, z], 1)


# -----


# Tokens from patches need no transpose at all.
# CHECK: relax.func @main
# CHECK-NOT: permute_dims
# CHECK: relax.return
@R.function
def main(x: R.Tensor((2, 1, 4, 4), "float32")):
    y = R.nn.conv2d(x, R.reshape(R.arange(8, dtype="float32"), (8, 1, 1, 1)), 2)
    return R.permute_dims(R.reshape(y, (2, 8, 4)), [0, 2, 1])


# -----


# Weights that are an argument would have to be turned on each call.
# CHECK: relax.func @main
# CHECK-NOT: NHWC
@R.function
def main(x: R.Tensor((1, 8, 4, 4), "float32"), w: R.Tensor((8, 8, 1, 1), "float32")):
    return R.nn.conv2d(x, w)
