# RUN: %opt -p 'fold-constant' | filecheck %s
# RUN: %opt -p legalize-ops,fold-constant | filecheck %s --check-prefix KERNELS

from xtir.script import relax as R


# CHECK: relax.func @main
# CHECK: %y = relax.constant <[2], i32, [2, 6]>
# CHECK: %large = relax.broadcast_to(%y)
# CHECK: %open = relax.tile(%y)
# KERNELS: %y = relax.constant <[2], i32, [2, 6]>
# KERNELS: %large = relax.call_tir @broadcast_to
@R.function
def main(x: R.Tensor(("n",), "int32")):
    row = R.split(R.permute_dims(R.const([[1, 2], [3, 4]])), 2)[0]
    y = R.flatten(row) * 2
    large = R.broadcast_to(y, (100000, 2))
    open = R.tile(y, (n,))
    return large, open


# -----


# An error is left for the call that reaches it.
# CHECK: relax.take
# KERNELS: relax.call_tir @take
@R.function
def main(x: R.Tensor((), "int32")):
    if x < 0:
        y = R.take(R.const([1, 2]), 5)
    else:
        y = x
    return y
