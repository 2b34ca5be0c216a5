# RUN: %opt -p factor-zero-points,dead-code-elimination | filecheck %s

from xtir.script import relax as R


# Weights of uint8 around 128 become int8 around 0, and then need no correction of their own.
# CHECK: relax.func @main
# CHECK: %[[W:.*]] = relax.constant <[2, 2], i8, [-128, 127, 2, -121]>
# CHECK-NEXT: relax.matmul(%x, %[[W]]) {out_dtype = "int32"}
# CHECK-NEXT: relax.constant <[2], i32, [-126, 6]>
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
