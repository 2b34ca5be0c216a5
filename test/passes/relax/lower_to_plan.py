# RUN: %opt -p 'lower-to-plan' | filecheck %s

from xtir.script import ir as I
from xtir.script import relax as R
from xtir.script import tirx as T


# CHECK: func.func @updates({{.*}}updated = [0 : i64], sources = [0 : i64]
# CHECK-NOT: plan.copy
# CHECK: plan.launch @clear(%n, %x)
# CHECK: func.func @keeps({{.*}}updated = []
# CHECK: plan.copy(%x, %result)
# CHECK-NEXT: plan.launch @clear(%n, %result)
# CHECK: plan.copy(%x, %result_1)
# CHECK: func.func @views
# CHECK: tirx.assert {{.*}}n must equal min(n, 99)
# CHECK: plan.view %x[1, %n]
@I.ir_module
class Module:
    @T.prim_func(private=True)
    def clear(A: T.Buffer(("n",), "float32")):
        A[0] = 0

    @R.function
    def updates(x: R.Tensor(("n",), "float32")):
        return R.call_tir_inplace(Module.clear, x, 0, x.ty)

    @R.function
    def keeps(x: R.Tensor(("n",), "float32")):
        return R.call_tir_inplace(Module.clear, x, 0, x.ty), x

    @R.function
    def views(x: R.Tensor(("n",), "float32")):
        R.match_cast(x, R.Tensor((T.min(n, 99),), "float32"))
        return R.expand_dims(x, 0)


# -----


# CHECK: error: {{.*}}cannot handle relax.exp; run legalize-ops first
@R.function
def main(x: R.Tensor((4,), "float32")):
    return R.exp(x)
