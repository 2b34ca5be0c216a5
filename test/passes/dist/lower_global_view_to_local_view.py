# RUN: %opt -p propagate-sharding,legalize-redistribute,lower-global-view-to-local-view | filecheck %s

from xtir.script import ir as I
from xtir.script import relax as R
from xtir.script import tirx as T

ROW = R.device_mesh((2,))


# CHECK: func.func private @row_sums_shard(%A: memref<4x3xf32>, %B: memref<4xf32>)
# CHECK: relax.call_tir @row_sums_shard
# CHECK-NEXT: relax.ccl.allreduce
@I.ir_module
class Module:
    @T.prim_func(private=True)
    def row_sums(A: T.Buffer((4, 6), "float32"), B: T.Buffer((4,), "float32")):
        for i, k in T.grid(4, 6):
            with T.sblock("sum"):
                vi, vk = T.axis.remap("SR", [i, k])
                with T.init():
                    B[vi] = 0.0
                B[vi] = B[vi] + A[vi, vk]

    @R.function
    def main(x: R.DTensor((4, 6), "float32", ROW, "S[1]")):
        return R.dist.call_tir(Module.row_sums, x, R.DTensor((4,), "float32", ROW, "R"))


# -----

from xtir.script import ir as I
from xtir.script import relax as R
from xtir.script import tirx as T

ROW = R.device_mesh((2,))


# A sum that starts from 1 would start so on every rank.
# CHECK: relax.ccl.allgather
# CHECK-NEXT: relax.call_tir @from_one(
@I.ir_module
class Module:
    @T.prim_func(private=True)
    def from_one(A: T.Buffer((6,), "float32"), B: T.Buffer((), "float32")):
        for k in range(6):
            with T.sblock("sum"):
                vk = T.axis.reduce(6, k)
                with T.init():
                    B[()] = 1.0
                B[()] = B[()] + A[vk]

    @R.function
    def main(x: R.DTensor((6,), "float32", ROW, "S[0]")):
        return R.dist.call_tir(Module.from_one, x, R.DTensor((), "float32", ROW, "R"))


# -----

from xtir.script import ir as I
from xtir.script import relax as R
from xtir.script import tirx as T

ROW = R.device_mesh((2,))


# CHECK: %[[OWN:.*]] = relax.dist.to_local %x
# CHECK-NEXT: relax.call_tir @reverse(%[[OWN]]) : !relax.tensor<[3], f32>
@I.ir_module
class Module:
    @T.prim_func(private=True)
    def reverse(A: T.Buffer((3,), "float32"), B: T.Buffer((3,), "float32")):
        for i in range(3):
            B[i] = A[2 - i]

    @R.function
    def main(x: R.DTensor((6,), "float32", ROW, "S[0]")):
        return R.dist.call_tir_local_view(Module.reverse, x, R.DTensor((6,), "float32", ROW, "S[0]"))


# -----

from xtir.script import relax as R

ROW = R.device_mesh((2,))


# The only use wants rows, and 16-bit sums are rounded once.
# CHECK: relax.matmul({{.*}}) {out_dtype = "float32"} : !relax.tensor<[4, 8], f32>
# CHECK-NEXT: relax.ccl.reduce_scatter {{.*}} sum axis 0 over 0
# CHECK-NEXT: relax.demote
# CHECK-NOT: relax.ccl
@R.function
def main(
    x: R.DTensor((4, 6), "float16", ROW, "S[1]"),
    w: R.Tensor((6, 8), "float16"),
    rest: R.DTensor((4, 8), "float16", ROW, "S[0]"),
):
    return rest + R.matmul(x, w)
