# RUN: %opt -p legalize-ops,assign-texture-scopes | filecheck %s

from xtir.script import relax as R


# The parameter and the result are the caller's, so only the tensor between the kernels is a texture.
# CHECK: func.func private @exp{{.*}}: memref<1x2x3x3x4xf32>, %{{.*}}: memref<1x2x3x3x4xf32, "global.texture">)
# CHECK: func.func private @tanh{{.*}}: memref<1x2x3x3x4xf32, "global.texture">, %{{.*}}: memref<1x2x3x3x4xf32>)
@R.function
def main(x: R.Tensor((1, 2, 3, 3, 4), "float32")):
    return R.tanh(R.exp(x))


# -----


# CHECK: func.func private @negative
# CHECK-NOT: texture
@R.function
def main(x: R.Tensor((1, 2, 3, 3, 4), "int32"), y: R.Tensor((1, 2, 3, 3, 5), "float32")):
    return R.abs(R.negative(x)), R.tanh(R.exp(y))
