# RUN: %opt -p 'fold-constant,convert-to-channels-last,legalize-ops,fuse-ops,fuse-tir,pack-weights{target="llvm -mcpu=haswell"}' | filecheck %s
# RUN: %opt -p 'fold-constant,legalize-ops,pack-weights{target="cuda"}' | filecheck %s --check-prefix GPU

from xtir.script import relax as R


# The transpose and the conversion are followed, and the last panel is filled with zeros.
# CHECK: tirx.load %p0[%{{.*}} floordiv 16, %{{.*}}, %{{.*}} mod 16]
# CHECK: relax.constant <[2, 600, 16], i8
# GPU: relax.constant <[30, 600], i8
@R.function
def main(x: R.Tensor(("n", 600), "float32")):
    w = R.reshape(R.arange(18000, dtype="int16").astype("int8"), (30, 600))
    return R.linear(x, w.astype("float32"))


# -----


# A depthwise filter only gets its channels last.
# CHECK: relax.constant <[1, 1, 2, 8], f32
# GPU: relax.constant <[8, 1, 1, 2], f32
@R.function
def main(x: R.Tensor((1, 8, 2, 4), "float32")):
    return R.nn.conv2d(x, R.reshape(R.arange(16, dtype="float32"), (8, 1, 1, 2)), groups=8)


# -----


# An argument cannot be packed, and so few columns are not worth it.
# CHECK: relax.func @main(%x: !relax.tensor<[4, 2], f32>, %w: !relax.tensor<[2, 64], f32>
# CHECK: relax.constant <[2, 3], f32
# GPU: relax.func @main
@R.function
def main(x: R.Tensor((4, 2), "float32"), w: R.Tensor((2, 64), "float32")):
    return R.matmul(x, w), R.matmul(x, R.const([[1, 2, 3], [4, 5, 6]], "float32"))
