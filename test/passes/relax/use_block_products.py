# RUN: %opt -p 'use-block-products{target="llvm -mcpu=znver4"}' | filecheck %s
# RUN: %opt -p 'use-block-products{target="llvm -mcpu=cortex-a53"}' | filecheck %s --check-prefix=PLAIN

from xtir.script import relax as R

# PLAIN-NOT: @quantized
# PLAIN: relax.call_tir @product_of_floats
# PLAIN-NOT: @quantized


# Codes of 4 bits, two to a byte, and a float16 for each 64 of them. The lookup reads the same two arrays.
# CHECK: stir.block "group_sums"
# CHECK: relax.func @main
# CHECK: relax.call_tir @quantized(%x)
# CHECK: relax.constant <[1, 8, 32, 4], ui8
# CHECK-NEXT: relax.constant <[1, 1, 32], f16
# CHECK-NEXT: relax.call_tir @product
# CHECK: relax.call_tir @decoded
# CHECK-NEXT: relax.take
@R.function
def main(x: R.Tensor((3, 64), "float32")):
    data = R.reshape(R.arange(64, dtype="uint8") * 3, (2, 32))
    scales = R.astype(R.const([[0.5], [2.0]], "float16"), "float32")
    w = R.astype(R.unpack_bits(data, 4, 64) - 8, "float32") * scales
    return R.matmul(R.round_in_blocks(x), R.permute_dims(w)), R.take(w, R.const([1]), axis=0)


# -----


# Bytes beside activations that are not rounded; the scale changes at each step; the weights are an argument.
# CHECK-NOT: group_sums
# CHECK: relax.func @main
# CHECK-COUNT-3: relax.matmul
@R.function
def main(x: R.Tensor((3, 32), "float32"), given: R.Tensor((32, 2), "int8")):
    w = R.astype(R.reshape(R.arange(64, dtype="int8"), (32, 2)), "float32")
    rounded = R.round_in_blocks(x)
    return R.matmul(x, w), R.matmul(rounded, w * w), R.matmul(rounded, R.astype(given, "float32"))
