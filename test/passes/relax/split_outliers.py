# RUN: %opt -p 'fold-constant,split-outliers{target="llvm -mcpu=haswell"}' | filecheck %s
# RUN: %opt -p 'fold-constant,split-outliers{target="llvm -mcpu=znver4"}' | filecheck %s --check-prefix=VNNI

from xtir.script import relax as R

# VNNI-NOT: outliers


# The first two weights of the first column are 127, and one of them is enough to take out.
# CHECK: relax.func @main
# CHECK: relax.constant <[1, 4], i8, [127, 0, 0, 0]>
# CHECK-NEXT: %[[APART:.*]] = relax.call_tir @outliers(%x, {{.*}} : !relax.tensor<[8, 32], i32>
# CHECK: %[[REST:.*]] = relax.matmul
# CHECK-NEXT: relax.add(%[[REST]], %[[APART]])
@R.function
def main(x: R.Tensor((8, 128), "uint8")):
    place = R.reshape(R.arange(4096, dtype="int32"), (128, 32))
    w = R.where(R.logical_or(R.equal(place, 0), R.equal(place, 32)), 127, 0).astype("int8")
    return R.matmul(x, w, out_dtype="int32")


# -----


# Here every other weight would be an outlier.
# CHECK: relax.func @main
# CHECK-NOT: outliers
@R.function
def main(x: R.Tensor((8, 128), "uint8")):
    return R.matmul(x, R.full((128, 32), 127, "int8"), out_dtype="int32")
