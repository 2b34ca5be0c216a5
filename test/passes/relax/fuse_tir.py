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


# -----


# A user's group passes its name on to its kernel, which takes the group's constants too.
# CHECK: func.func private @scaled(%p0: memref<2x2xf32>, %p1: memref<4xf32>, %result: memref<4xf32>)
# CHECK: relax.func @main
# CHECK-NEXT: %[[FACTORS:.*]] = relax.constant <[4], f32
# CHECK-NEXT: relax.call_tir @scaled(%x, %[[FACTORS]])
# CHECK-NEXT: relax.call @pair
@I.ir_module
class Module:
    @R.function(private=True)
    def scaled(x: R.Tensor((2, 2), "float32")):
        R.func_attr({"Primitive": True})
        with R.dataflow():
            y = R.flatten(x) * R.const([1, 2, 3, 4], "float32")
            R.output(y)
        return y

    @R.function(private=True)
    def pair(x: R.Tensor((4,), "float32")):
        R.func_attr({"Primitive": True, "Composite": "mine.pair"})
        return R.exp(x), R.tanh(x)

    @R.function
    def main(x: R.Tensor((2, 2), "float32")):
        return Module.pair(Module.scaled(x))
