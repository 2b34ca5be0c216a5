# RUN: %opt -p shorten-quantization | filecheck %s

from xtir.script import relax as R


# Bytes that are dequantized at once stay floats. A NaN becomes the byte 0, which is 3 below the zero point.
# CHECK: relax.func @main
# CHECK-NEXT: relax.round_within(%x) {low = -131 : i64, high = 124 : i64, nan = -3 : i64, offset = 0 : i64, dtype = "float32"}
# CHECK-NEXT: relax.return
@R.function
def main(x: R.Tensor(("n",), "float32")):
    return ((R.round(x) + 3).astype("int8").astype("int32") - 3).astype("float32")


# -----


# Of two readers, the one that wants bytes decides what is stored. Integers times a constant give no NaN.
# CHECK: relax.func @main
# CHECK: relax.round_within({{.*}}nan = -128 : i64, offset = 128 : i64, dtype = "uint8"}
# CHECK-NOT: relax.round
@R.function
def main(x: R.Tensor((9,), "int32")):
    wide = R.round(x.astype("float32") * 0.5).astype("int8").astype("int32")
    return (wide + 128).astype("uint8"), wide.astype("float32")


# -----


# CHECK: relax.func @main
# CHECK-NOT: round_within
@R.function
def main(x: R.Tensor((9,), "float32"), zero: R.Tensor((), "float32")):
    return (R.round(x) + zero).astype("uint8"), (R.round(x) + 0.5).astype("uint8")
