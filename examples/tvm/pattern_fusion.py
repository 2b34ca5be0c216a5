"""Fuses each dense layer by a pattern, and then hands those with a ReLU to a function in Python."""

import numpy as np

import xtir as tvm
from xtir import relax
from xtir.relax.dpl import is_op, rewrite_call, wildcard
from xtir.script import ir as I
from xtir.script import relax as R


@I.ir_module
class Perceptron:
    @R.function
    def main(
        x: R.Tensor((2, 8), "float32"),
        w0: R.Tensor((8, 16), "float32"),
        b0: R.Tensor((16,), "float32"),
        w1: R.Tensor((16, 4), "float32"),
        b1: R.Tensor((4,), "float32"),
    ):
        with R.dataflow():
            hidden = R.nn.relu(R.add(R.matmul(x, w0), b0))
            result = R.add(R.matmul(hidden, w1), b1)
            R.output(result)
        return result


data, weight, bias = wildcard(), wildcard(), wildcard()
dense = is_op("relax.add")(is_op("relax.matmul")(data, weight), bias)
dense_relu = is_op("relax.nn.relu")(dense)

random = np.random.default_rng(0)
arrays = [random.integers(-3, 4, shape).astype("float32") for shape in [(2, 8), (8, 16), 16, (16, 4), 4]]
x, w0, b0, w1, b1 = arrays


def check(mod):
    vm = relax.VirtualMachine(tvm.compile(mod, "llvm"), tvm.cpu())
    found = vm["main"](*map(tvm.runtime.tensor, arrays)).numpy()
    np.testing.assert_array_equal(found, np.maximum(x @ w0 + b0, 0) @ w1 + b1)
    print(found.astype(int).tolist())


def has_vector_bias(context):
    return context.annotated_expr["bias"].ty.ndim == 1


patterns = [("mine.dense_relu", dense_relu, {"bias": bias}, has_vector_bias), ("mine.dense", dense)]
grouped = relax.transform.FuseOpsByPattern(patterns)(Perceptron)
groups = {name.name_hint: func for name, func in grouped.functions_items() if "Composite" in func.attrs}
print(sorted((name, str(func.attrs["Composite"])) for name, func in groups.items()))

fused = relax.transform.FuseTIR()(relax.transform.LegalizeOps()(grouped))
print(sum(isinstance(func, tvm.tirx.PrimFunc) for func in fused.functions.values()), "kernels")
check(fused)


@tvm.register_global_func("mine.dense_relu", override=True)
def dense_relu_in_python(x, weight, bias, out):
    out.copyfrom(np.maximum(x.numpy() @ weight.numpy() + bias.numpy(), 0))


def hand_over(expr, matches):
    return relax.call_dps_packed("mine.dense_relu", [matches[data], matches[weight], matches[bias]], expr.ty)


handed_over = Perceptron.clone()
handed_over["main"] = rewrite_call(dense_relu, hand_over, Perceptron["main"])
assert "R.nn.relu" not in handed_over.script()
check(handed_over)
