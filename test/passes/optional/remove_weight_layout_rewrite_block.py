# RUN: %opt -p remove-weight-layout-rewrite-block -t tvmscript | filecheck %s
from xtir.script import ir as I
from xtir.script import relax as R
from xtir.script import tirx as T


# CHECK:     def product(X: T.Buffer((3,), "float32"), W: T.Buffer((2, 3), "float32"),
# CHECK-NOT: pack
# CHECK:     W[vj, vk]
# CHECK:     {{.*}}1.0, 3.0, 5.0{{.*}}2.0, 4.0, 6.0
@I.ir_module
class Module:
    @T.prim_func(private=True)
    def product(X: T.Buffer((3,)), W: T.Buffer((3, 2)), Y: T.Buffer((2,))):
        P = T.alloc_buffer((2, 3))
        for k, j in T.grid(3, 2):
            with T.sblock("pack"):
                vk, vj = T.axis.remap("SS", [k, j])
                T.sblock_attr({"meta_schedule.layout_rewrite_preproc": True})
                P[vj, vk] = W[vk, vj]
        for j, k in T.grid(2, 3):
            with T.sblock("Y"):
                vj, vk = T.axis.remap("SR", [j, k])
                with T.init():
                    Y[vj] = 0.0
                Y[vj] += X[vk] * P[vj, vk]

    @R.function
    def main(x: R.Tensor((3,), "float32")):
        w = R.const([[1.0, 2.0], [3.0, 4.0], [5.0, 6.0]], "float32")
        return R.call_tir(Module.product, (x, w), R.Tensor((2,), "float32"))


# -----


# CHECK: error: {{.*}} from a parameter of constant shape that has no other use
@T.prim_func
def used_again(W: T.Buffer((2,)), Y: T.Buffer((1,))):
    P = T.alloc_buffer((2,))
    for j in range(2):
        with T.sblock("pack"):
            T.sblock_attr({"meta_schedule.layout_rewrite_preproc": True})
            P[1 - j] = W[j]
    Y[0] = P[0] + W[0]
