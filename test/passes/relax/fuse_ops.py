# RUN: %opt -p 'legalize-ops,fuse-ops' | filecheck %s

from xtir.script import ir as I
from xtir.script import relax as R
from xtir.script import tirx as T


# The transpose goes before the product and the activation after it. The exponential would be repeated
# for each column, and the reduction starts a group of its own.
# CHECK: relax.func private @fused_permute_dims_matmul_add_sigmoid_multiply_group({{.*}}{Primitive = true}
# CHECK: relax.func @main
# CHECK-NEXT: relax.call_tir @exp(%x)
# CHECK-NEXT: %z = relax.call @fused_permute_dims_matmul_add_sigmoid_multiply_group(
# CHECK-NEXT: relax.call @fused_mean_subtract_group(%z)
@R.function
def main(x: R.Tensor(("n", 4), "float32"), w: R.Tensor((3, 4), "float32"), b: R.Tensor((3,), "float32")):
    y = R.linear(R.exp(x), w, b)
    z = y * R.sigmoid(y)
    return z - R.mean(z, 1, True)


# -----


# A result that is used outside ends its group.
# CHECK: relax.func @main
# CHECK-NEXT: %y = relax.call @fused_exp_negative_group(%x)
# CHECK-NEXT: relax.call_tir @tanh(%y)
@R.function
def main(x: R.Tensor((4,), "float32")):
    y = -R.exp(x)
    return y, R.tanh(y)


# -----


# The read stays before the update, which would otherwise have to copy.
# CHECK: relax.func @main
# CHECK-NEXT: %old = relax.call_tir @exp(%x)
# CHECK-NEXT: %new = relax.call_tir @clear(%x) inplace [0]
@I.ir_module
class Module:
    @T.prim_func(private=True)
    def clear(A: T.Buffer((4,), "float32")):
        A[0] = 0

    @R.function
    def main(x: R.Tensor((4,), "float32")):
        old = R.exp(x)
        new = R.call_tir_inplace(Module.clear, x, 0, x.ty)
        return old + new


# -----


# Attention is one group, and a weight is decoded in the group that uses it.
# CHECK: relax.func @main
# CHECK-NEXT: %y = relax.call @fused_matmul_softmax_matmul_group(%q, %k)
# CHECK: relax.call @fused_astype_matmul_group(
@R.function
def main(q: R.Tensor((2, 3, 2), "float32"), k: R.Tensor((2, 2, 3), "float32")):
    y = R.matmul(R.nn.softmax(R.matmul(q, k)), q)
    return R.matmul(y, R.const([[1, 2], [3, 4]], "int8").astype("float32"))


# -----


# The table is converted where each user reads it, though an update in place comes between them.
# CHECK: relax.func private @fused_{{.*}}take
# CHECK: relax.func @main
# CHECK-NOT: call_tir @astype
# CHECK: relax.call @fused_{{.*}}take
# CHECK-NOT: call_tir @astype
# CHECK: relax.call @fused_astype_matmul
@I.ir_module
class Module:
    @T.prim_func(private=True)
    def clear(x: T.Buffer((2, 2))):
        x[0, 0] = 0.0

    @R.function
    def main(x: R.Tensor((2,), "float32")):
        table = R.astype(R.const([[1.0, 2.0], [3.0, 4.0]], "float16"), "float32")
        rows = R.take(table, R.astype(x > 0, "int32"), axis=0)
        cleared = R.call_tir_inplace(Module.clear, (rows,), [0], R.Tensor((2, 2), "float32"))
        return R.matmul(cleared, table)
