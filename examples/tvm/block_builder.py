"""A small convolutional network, built with `BlockBuilder` from `topi` and from a tensor expression."""

import numpy as np

import xtir as tvm
from xtir import relax, te, tirx, topi

random = np.random.default_rng(0)
filters, bias, matrix = (
    random.normal(0, 0.5, s).astype("float32") for s in [(4, 1, 3, 3), (4, 1, 1), (5, 64)]
)


def hard_swish(x):
    return te.compute(x.shape, lambda *i: x[i] * te.min(te.max(x[i] + 3, 0), 6) / 6, name="hard_swish")


batch = tirx.Var("batch", "int64")
images = relax.Var("images", relax.TensorType((batch, 1, 8, 8), "float32"))
weight = relax.Var("weight", relax.TensorType(matrix.shape, "float32"))

builder = relax.BlockBuilder()
with builder.function("main"):
    with builder.dataflow():
        x = builder.emit_te(topi.nn.conv2d, images, relax.const(filters), strides=1, padding=1, dilation=1)
        x = builder.emit_te(topi.add, x, relax.const(bias))
        x = builder.emit_te(hard_swish, x)
        x = builder.emit_te(topi.nn.pool2d, x, (2, 2), (2, 2), (1, 1), (0, 0, 0, 0), "max")
        x = builder.emit(relax.op.reshape(x, (batch, 64)))
        x = builder.emit_te(topi.nn.dense, x, weight)
        scores = builder.emit_output(builder.call_te(topi.nn.softmax, x))
    builder.emit_func_output(scores, params=[images, weight])

mod = relax.transform.BindParams("main", {"weight": tvm.runtime.tensor(matrix)})(builder.get())
vm = relax.VirtualMachine(tvm.compile(relax.get_pipeline("zero")(mod), "llvm"), tvm.cpu())

data = random.normal(size=(3, 1, 8, 8)).astype("float32")
found = vm["main"](tvm.runtime.tensor(data)).numpy()

windows = np.lib.stride_tricks.sliding_window_view(
    np.pad(data, [(0, 0), (0, 0), (1, 1), (1, 1)]), (3, 3), (2, 3)
)
y = np.einsum("nchwij,ocij->nohw", windows, filters) + bias
y = (y * np.clip(y + 3, 0, 6) / 6).reshape(3, 4, 4, 2, 4, 2).max((3, 5))
y = np.exp(y.reshape(3, 64) @ matrix.T)
np.testing.assert_allclose(found, y / y.sum(1, keepdims=True), atol=1e-5)
print("the best scores are", [f"{score:.3f}" for score in found.max(1)])
