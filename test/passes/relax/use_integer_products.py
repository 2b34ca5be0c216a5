# RUN: %opt -p 'use-integer-products{target="llvm -mcpu=haswell"},dead-code-elimination' | filecheck %s

from xtir.script import relax as R


# The transpose moves to the bytes, and the last scale takes in the division.
# CHECK: relax.func @main
# CHECK: relax.permute_dims(%x) {{.*}}ui8>
# CHECK: relax.matmul({{.*}} : !relax.tensor<[n, 8], i32>
# CHECK: relax.constant <[8], f32, [0.03125, 0.03125
# CHECK-NOT: relax.divide
@R.function
def main(x: R.Tensor((2, "n"), "uint8")):
    data = (x.astype("int32") - 3).astype("float32") * 0.5
    weights = R.reshape(R.const(list(range(16)), "int8"), (2, 8)).astype("int32").astype("float32") * 0.25
    return R.round(R.matmul(R.permute_dims(data), weights) / 4).astype("int8")


# -----


# CHECK: relax.func @main
# CHECK-NOT: relax.round
@R.function
def main(x: R.Tensor((2, 3), "uint8")):
    data = (x.astype("int32") - 3).astype("float32") * 0.1
    again = (R.round(R.permute_dims(data) / 0.1) + 3).astype("uint8")
    return (again.astype("int32") - 3).astype("float32") * 0.1


# -----


# Another zero point clips other numbers.
# CHECK: relax.func @main
# CHECK: relax.round
@R.function
def main(x: R.Tensor((2, 3), "uint8")):
    data = (x.astype("int32") - 3).astype("float32") * 0.5
    again = (R.round(data / 0.5) + 0).astype("uint8")
    return again.astype("int32").astype("float32") * 0.5


# -----


# A scale that varies along the sum cannot be taken out of it.
# CHECK: relax.func @main
# CHECK: relax.matmul({{.*}} : !relax.tensor<[3, 8], f32>
@R.function
def main(x: R.Tensor((3, 2), "uint8")):
    data = x.astype("int32").astype("float32") * 0.5
    steps = R.reshape(R.const(list(range(16)), "int8"), (2, 8)).astype("int32").astype("float32")
    return R.matmul(data, steps * R.const([[0.25], [0.5]], "float32"))
