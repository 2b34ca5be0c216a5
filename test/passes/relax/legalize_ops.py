# RUN: %opt -p 'legalize-ops{skip-ops="relax.tanh" keep-views=true}' | filecheck %s

from xtir.script import relax as R


# The constant is part of the kernel, which both products share.
# CHECK: func.func private @multiply(%n: index, %x1: memref<?xf32>, %multiply: memref<?xf32>)
# CHECK: arith.constant 3.000000e+00 : f32
# CHECK-NOT: @multiply1
# CHECK: relax.func @main
# CHECK-NEXT: %a = relax.call_tir @multiply(%x)
# CHECK-NEXT: %b = relax.call_tir @multiply(%a)
# CHECK-NEXT: relax.tanh(%b)
# CHECK-NEXT: relax.reshape
@R.function
def main(x: R.Tensor(("n",), "float32")):
    a = x * 3
    b = a * 3
    return R.reshape(R.tanh(b), (1, n))


# -----


# CHECK: func.func private @exp({{.*}}%n: index {tirx.scalar = i64}
# CHECK: relax.func @main
# CHECK: [[CAST:%.*]] = relax.match_cast %short, "{{.*}}do not broadcast" : !relax.tensor<[n], f32>
# CHECK-NEXT: relax.call_tir @add(%x, [[CAST]])
# CHECK: [[N:%.*]] = relax.sizes : !relax.size<n>
# CHECK-NEXT: relax.call_tir @exp({{.*}}, [[N]])
@R.function
def main(x: R.Tensor(("n",), "float32")):
    short = R.strided_slice(x, [0], [0], [99])
    return R.exp(R.tile(x + short, 2))


# -----


# Only operators read the square, so it stays float32. The cast rounds, and so does an operator that is left.
# CHECK: relax.func @main
# CHECK-NEXT: %square = relax.call_tir {{.*}} : !relax.tensor<[4], f32>
# CHECK-NEXT: %flat = relax.reshape(%square) {{.*}} : !relax.tensor<[2, 2], f32>
# CHECK-NEXT: %root = relax.call_tir {{.*}} : !relax.tensor<[2, 2], f16>
# CHECK-NEXT: %rounded = relax.call_tir {{.*}} : !relax.tensor<[2, 2], f16>
# CHECK-NEXT: %twice = relax.call_tir {{.*}} : !relax.tensor<[2, 2], f16>
# CHECK-NEXT: relax.tanh(%twice)
@R.function
def main(x: R.Tensor((4,), "float16")):
    square = x * x
    flat = R.reshape(square, (2, 2))
    root = R.sqrt(flat)
    rounded = R.astype(root, "float16")
    twice = rounded + rounded
    return R.tanh(twice)
