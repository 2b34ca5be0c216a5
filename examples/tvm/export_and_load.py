"""Exports a compiled model and a lone kernel to files, and loads them again."""

import tempfile
from pathlib import Path

import numpy as np

import xtir as tvm
from xtir import relax, te
from xtir.relax.frontend import nn


class Perceptron(nn.Module):
    def __init__(self):
        self.hidden = nn.Linear(12, 16)
        self.activation = nn.ReLU()
        self.output = nn.Linear(16, 3)

    def forward(self, x):
        return self.output(self.activation(self.hidden(x)))


mod, parameters = Perceptron().export_tvm({"forward": {"x": nn.spec.Tensor(["batch", 12], "float32")}})
random = np.random.default_rng(0)
state = {name: random.integers(-2, 3, parameter.shape).astype("float32") for name, parameter in parameters}

length = te.var("length")
source = te.placeholder((length,), name="source")
doubled = te.compute((length,), lambda i: source[i] * 2, name="doubled")
kernel = te.create_prim_func([source, doubled]).with_attr("global_symbol", "twice")

with tempfile.TemporaryDirectory() as name:
    folder = Path(name)
    tvm.compile(relax.get_pipeline()(mod), "llvm").export_library(str(folder / "model.so"))
    np.savez(folder / "weights.npz", **state)
    tvm.tirx.build(tvm.IRModule.from_expr(kernel), "llvm").export_library(str(folder / "kernel.so"))

    device = tvm.device("cpu", 0)
    vm = relax.VirtualMachine(tvm.runtime.load_module(str(folder / "model.so")), device)
    with np.load(folder / "weights.npz") as stored:
        weights = [tvm.runtime.tensor(stored[name], device) for name, _ in parameters]
    library = tvm.runtime.load_module(str(folder / "kernel.so"))

x = random.integers(-2, 3, (2, 12)).astype("float32")
found = vm["forward"](tvm.runtime.tensor(x, device), *weights).numpy()
hidden = np.maximum(x @ state["hidden.weight"].T + state["hidden.bias"], 0)
np.testing.assert_array_equal(found, hidden @ state["output.weight"].T + state["output.bias"])

result = tvm.runtime.empty((3,), "float32", device)
library["twice"](tvm.runtime.tensor(found[0], device), result)
np.testing.assert_array_equal(result.numpy(), found[0] * 2)
print(isinstance(library, tvm.runtime.Module), result.numpy().astype(int).tolist())
