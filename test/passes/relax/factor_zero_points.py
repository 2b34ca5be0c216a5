# RUN: %opt -p 'factor-zero-points{target="llvm -mcpu=haswell"},dead-code-elimination' | filecheck %s

from xtir.script import relax as R


# Weights of uint8 around 128 become int8 around 0, and then need no correction of their own.
# CHECK: relax.func @main
# CHECK: %[[W:.*]] = relax.constant <[4, 2], i8, [-128, 127, 2, -121, 0, 0, 0, 0]>
# CHECK-NEXT: relax.matmul(%{{.*}}, %[[W]]) {out_dtype = "int32"}
# CHECK-NEXT: relax.constant <[1, 2], i32, [-126, 6]>
# CHECK-NOT: relax.sum
@R.function
def main(x: R.Tensor(("n", 2), "uint8"), zero: R.Tensor((), "int32")):
    w = R.const([[0, 255], [130, 7]], "uint8").astype("int32") - 128
    return R.matmul(x.astype("int32") - zero, w)


# -----


# CHECK: relax.func @main
# CHECK: relax.astype({{.*}}"uint8"
# CHECK: relax.sum
@R.function
def main(x: R.Tensor((3, 2), "int8"), zero: R.Tensor((2,), "int32")):
    return R.matmul(x.astype("int32"), R.const([[1, -2], [3, 4]], "int8").astype("int32") - zero)


# -----


# A zero point that varies along the sum cannot be taken out of it.
# CHECK: relax.func @main
# CHECK-NOT: out_dtype
@R.function
def main(x: R.Tensor((3, 2), "uint8"), zero: R.Tensor((2,), "int32")):
    return R.matmul(x.astype("int32") - zero, R.const([[1, -2], [3, 4]], "int8").astype("int32"))


# -----


# The border of a convolution holds the zero point, which may be known only at run time.
# CHECK: relax.func @main
# CHECK: relax.bitwise_xor
# CHECK-NEXT: relax.nn.pad({{.*}}: !relax.tensor<[1, 3, 8], ui8>
# CHECK: relax.nn.conv1d({{.*}}out_dtype = "int32"
@R.function
def main(x: R.Tensor((1, 3, 5), "uint8"), zero: R.Tensor((), "uint8")):
    w = R.reshape(R.const(list(range(-36, 36)), "int8"), (8, 3, 3))
    return R.nn.conv1d(x.astype("int32") - zero.astype("int32"), w.astype("int32"), padding=1)


# -----


# No dot product serves a depthwise convolution, and its sums are exact in float32.
# CHECK: relax.func @main
# CHECK: relax.nn.conv1d({{.*}} f32>
@R.function
def main(x: R.Tensor((1, 2, 5), "uint8")):
    w = R.const([[[1, -2]], [[3, 127]]], "int8")
    return R.nn.conv1d(x.astype("int32") - 7, w.astype("int32"), groups=2)
