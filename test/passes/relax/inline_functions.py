# RUN: %opt -p 'inline-functions' | filecheck %s

from xtir.script import ir as I
from xtir.script import relax as R
from xtir.script import tirx as T


# CHECK-NOT: @halves
# CHECK: relax.func @main
# CHECK: relax.match_cast %y, "argument 1 of halves" : !relax.tensor<[n * 2], f32>
# CHECK-NEXT: relax.reshape({{.*}}) {shape = [!relax.size<n>, 2 : i64]}
# CHECK-NOT: relax.call
# CHECK: relax.return
@I.ir_module
class Module:
    @R.function(private=True)
    def halves(a: R.Tensor(("m",), "float32"), b: R.Tensor(("m * 2",), "float32")):
        return R.sum(R.reshape(b, (m, 2)), 1) + a

    @R.function
    def main(x: R.Tensor(("n",), "float32")):
        y = R.match_cast(R.concat([x, x]), R.Tensor((T.min(n * 2, 1000),), "float32"))
        return Module.halves(x, y)


# -----


# With k = 0 the reshape would copy an extent.
# CHECK: relax.call @turned(%x)
@I.ir_module
class Module:
    @R.function(private=True)
    def turned(a: R.Tensor(("m", "k"), "float32")):
        return R.reshape(a, (k, m))

    @R.function
    def main(x: R.Tensor((2, 0), "float32")):
        return Module.turned(x)


# -----


# CHECK: relax.func @countdown
# CHECK: relax.call @countdown
@I.ir_module
class Module:
    @R.function
    def countdown(x: R.Tensor((), "int32")) -> R.Tensor((), "int32"):
        if x > 0:
            y = Module.countdown(x - 1) + 2
        else:
            y = x
        return y
