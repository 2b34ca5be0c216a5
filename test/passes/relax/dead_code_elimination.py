# RUN: %opt -p 'dead-code-elimination{entry-functions=kept}' | filecheck %s

from xtir.script import ir as I
from xtir.script import relax as R
from xtir.script import tirx as T


# CHECK-NOT: @dropped
# CHECK: relax.func private @kept
# CHECK: relax.func impure @main
# CHECK-NEXT: %y = relax.dataflow {
# CHECK-NEXT: relax.exp
# CHECK-NEXT: relax.output(%y_1)
# CHECK-NEXT: }
# CHECK-NEXT: relax.match_cast
# CHECK-NEXT: relax.constant
# CHECK-NEXT: relax.assert
@I.ir_module
class Module:
    @R.function(private=True)
    def dropped(x: R.Tensor(("n",), "float32")):
        return -x

    @R.function(private=True)
    def kept(x: R.Tensor(("n",), "float32")):
        return x

    @R.function(pure=False)
    def main(x: R.Tensor(("n",), "float32")):
        with R.dataflow():
            y = R.exp(x)
            unused = Module.dropped(y)
            R.output(y, unused)
        checked = R.match_cast(x, R.Tensor((T.min(n, 99),), "float32"))
        R.assert_op(R.const(True))
        return y


# -----


# CHECK: error: the module has no function kept
@R.function
def main(x: R.Tensor((2,), "float32")):
    return x


# -----


# The result has the shape of the sum, which is (n) only if the check passes.
# CHECK-NOT: relax.add
# CHECK: relax.match_cast {{.*}}do not broadcast
# CHECK-NEXT: relax.ones
@I.ir_module
class Module:
    @R.function
    def kept(x: R.Tensor(("n",), "float32")):
        total = x + R.strided_slice(x, [0], [0], [99])
        return R.ones(R.shape_of(total), "float32")
