# RUN: %opt -p 'fold-constant,use-winograd{target="llvm -mcpu=x86-64"}' | filecheck %s

from xtir.script import relax as R


# CHECK: relax.func @main
# CHECK: relax.call_tir @winograd_guard(%x, {{.*}}!relax.tensor<[1, 3, 3], i1>
# CHECK: relax.constant <[6, 6, 32, 32], f32
# CHECK-NEXT: relax.call_tir @winograd(%x, {{.*}} : !relax.tensor<[1, 11, 12, 32], f32>
@R.function
def main(x: R.Tensor((1, 11, 12, 32), "float32")):
    w = R.reshape(R.sin(R.arange(9216, dtype="float32")), (32, 32, 3, 3))
    return R.nn.conv2d(x, w, 1, 1, data_layout="NHWC")


# -----


# Symbolic extents are covered by blocks of fixed ones.
# CHECK: tirx.alloc [1, (%height + {{[0-9]+}}) floordiv {{[0-9]+}}, {{.*}}, 32] : memref<1x?x?x
# CHECK: relax.call_tir @winograd(%x,
@R.function
def main(x: R.Tensor((1, "h", "w", 32), "float32")):
    w = R.reshape(R.sin(R.arange(9216, dtype="float32")), (32, 32, 3, 3))
    return R.nn.conv2d(x, w, 1, 1, data_layout="NHWC")


# -----


# One has a stride, and the other has too few channels to gain.
# CHECK: relax.func @main
# CHECK-NOT: winograd
@R.function
def main(x: R.Tensor((1, 12, 12, 32), "float32")):
    w = R.reshape(R.sin(R.arange(9216, dtype="float32")), (32, 32, 3, 3))
    few = R.reshape(R.arange(576, dtype="float32"), (2, 32, 3, 3))
    return R.nn.conv2d(x, w, 2, 1, data_layout="NHWC"), R.nn.conv2d(x, few, 1, 1, data_layout="NHWC")
