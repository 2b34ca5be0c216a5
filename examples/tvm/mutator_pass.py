"""A pass that turns products and sums into `ewise_fma`, a visitor that counts them, and their kernel."""

from collections import Counter

import numpy as np

import xtir as tvm
from xtir import relax, topi
from xtir.relax.expr_functor import PyExprMutator, PyExprVisitor, mutator, visitor
from xtir.script import ir as I
from xtir.script import relax as R


@I.ir_module
class Polynomial:
    @R.function
    def main(x: R.Tensor(("n",), "float32"), a: R.Tensor(("n",), "float32"), b: R.Tensor(("n",), "float32")):
        with R.dataflow():
            linear = R.add(R.multiply(a, x), b)
            square = R.add(R.multiply(linear, x), a)
            result = R.nn.relu(square)
            R.output(result)
        return result


@mutator
class MultiplyAdd(PyExprMutator):
    def visit_call_(self, call):
        call = self.visit_expr_post_order(call)
        if call.op != tvm.ir.Op.get("relax.add") or not isinstance(call.args[0], relax.Var):
            return call
        product = self.lookup_binding(call.args[0])
        if not isinstance(product, relax.Call) or product.op.name != "relax.multiply":
            return call
        return relax.Call(tvm.ir.Op.get("relax.ewise_fma"), [*product.args, call.args[1]])


@relax.transform.function_pass(opt_level=0)
class FuseMultiplyAdd:
    def transform_function(self, func, mod, ctx):
        return relax.analysis.remove_all_unused(MultiplyAdd(mod).visit_expr(func))


@visitor
class OperatorCounter(PyExprVisitor):
    def __init__(self):
        super().__init__()
        self.counts = Counter()

    def visit_call_(self, call):
        self.counts[call.op.name] += 1
        super().visit_call_(call)


mod = FuseMultiplyAdd()(Polynomial)
counter = OperatorCounter()
counter.visit_expr(mod["main"])
assert counter.counts == {"relax.ewise_fma": 2, "relax.nn.relu": 1}
print(sorted(counter.counts.items()))


def legalize_fma(builder, call):
    return builder.call_te(
        lambda a, b, c: topi.add(topi.multiply(a, b), c), *call.args, primfunc_name_hint="fma"
    )


mod = relax.transform.LegalizeOps({"relax.ewise_fma": legalize_fma})(mod)
vm = relax.VirtualMachine(tvm.compile(mod, "llvm"), tvm.cpu())
x, a, b = np.random.default_rng(0).integers(-4, 5, (3, 6)).astype("float32")
found = vm["main"](*map(tvm.runtime.tensor, (x, a, b))).numpy()
np.testing.assert_array_equal(found, np.maximum((a * x + b) * x + a, 0))
print(found.astype(int).tolist())
