# RUN: %opt -p 'legalize-ops,fuse-ops,fuse-tir,generalize-sizes' | filecheck %s

from xtir.script import relax as R


# Both exponentials call one kernel, whose extent is a plain size.
# CHECK: func.func private @[[EXP:exp[0-9]+]](%size: index,
# CHECK: tirx.assume_shape %{{.*}}[%size]
# CHECK: relax.call_tir @[[EXP]](%x)
# CHECK: relax.call_tir @[[EXP]](%y)
@R.function
def main(
    n: R.Shape(["n"]), x: R.Tensor(("T.min(n, 5)",), "float32"), y: R.Tensor(("n // 2 + 1",), "float32")
):
    return R.exp(x), R.exp(y)


# -----


# A slice is in bounds because of its length, so that stays.
# CHECK: tirx.assume_shape %{{.*}}[(%n + 1) floordiv 2]
# CHECK-NOT: %size
@R.function
def main(x: R.Tensor(("n",), "float32")):
    return R.strided_slice(x, [0], [0], [2**62], [2])
