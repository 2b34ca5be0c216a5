# RUN: %opt -p 'legalize-ops{keep-views=true},fuse-ops,fuse-tir,merge-symbolic-axes' | filecheck %s

from xtir.script import ir as I
from xtir.script import relax as R
from xtir.script import tirx as T


# CHECK-LABEL: relax.func @main
# CHECK: relax.reshape{{.*}} : !relax.tensor<[3, 1, h * w], f32>
# CHECK-NEXT: relax.call_tir @fused_exp_mean{{.*}} : !relax.tensor<[3], f32>
# CHECK: relax.call_tir @matmul{{.*}} : !relax.tensor<[1, h * w, 5], f32>
# CHECK-NEXT: relax.reshape{{.*}} : !relax.tensor<[h, w, 5], f32>
@R.function
def main(
    x: R.Tensor((3, "h", "w"), "float32"),
    y: R.Tensor(("h", "w", 4), "float32"),
    z: R.Tensor((4, 5), "float32"),
):
    return R.mean(R.exp(x), [1, 2]), R.matmul(y, z)


# -----


# These tell the two axes apart.
# CHECK-LABEL: relax.func @main
# CHECK-NOT: relax.reshape
@R.function
def main(x: R.Tensor(("h", "w"), "float32"), row: R.Tensor(("w",), "float32")):
    return R.add(x, row), R.sum(x, 1), R.tril(x), R.flip(x, 0), R.permute_dims(x), R.cumsum(x, 1)


# -----


# One uses a size as a number, and the other a position.
# CHECK-LABEL: relax.func @main
# CHECK-NOT: relax.reshape
@I.ir_module
class Numbers:
    @T.prim_func(private=True)
    def size(a: T.handle, b: T.handle):
        h, w = T.int64(), T.int64()
        A, B = T.match_buffer(a, (h, w)), T.match_buffer(b, (h, w))
        for i, j in T.grid(h, w):
            with T.sblock("B"):
                vi, vj = T.axis.remap("SS", [i, j])
                B[vi, vj] = A[vi, vj] + T.Cast("float32", h)

    @T.prim_func(private=True)
    def position(a: T.handle, b: T.handle):
        h, w = T.int64(), T.int64()
        A, B = T.match_buffer(a, (h, w)), T.match_buffer(b, (h, w))
        for i, j in T.grid(h, w):
            with T.sblock("B"):
                vi, vj = T.axis.remap("SS", [i, j])
                B[vi, vj] = A[vi, vj] + T.Cast("float32", vj)

    @R.function
    def main(x: R.Tensor(("h", "w"), "float32")):
        h, w = T.int64(), T.int64()
        cls = Numbers
        first = R.call_tir(cls.size, (x,), R.Tensor((h, w), "float32"))
        return first, R.call_tir(cls.position, (x,), R.Tensor((h, w), "float32"))
