# RUN: %opt -p 'legalize-ops,fuse-ops,fuse-tir' | filecheck %s

from xtir.script import ir as I
from xtir.script import relax as R


# CHECK-NOT: @matmul
# CHECK: func.func private @fused_matmul_relu(%n: index, %p0: memref<?x4xf32>, %p1: memref<4x4xf32>, %result
# CHECK: %matmul = tirx.alloc [%n, 4]
# CHECK: stir.block "matmul"
# CHECK: stir.block "relu"
# CHECK-NOT: func.func
# CHECK: relax.func @main
# CHECK-NEXT: %y = relax.call_tir @fused_matmul_relu(%x, %w)
# CHECK-NEXT: relax.call_tir @fused_matmul_relu(%y, %w)
@R.function
def main(x: R.Tensor(("n", 4), "float32"), w: R.Tensor((4, 4), "float32")):
    y = R.nn.relu(x @ w)
    return R.nn.relu(y @ w)


# -----


# CHECK: error: {{.*}}a Primitive function must hold only calls of kernels
@I.ir_module
class Module:
    @R.function(private=True)
    def group(x: R.Tensor((4,), "float32")):
        R.func_attr({"Primitive": True})
        return x, x

    @R.function
    def main(x: R.Tensor((4,), "float32")):
        return Module.group(x)
