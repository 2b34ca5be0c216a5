"""Models of one node, which are compiled for each target and compared with ONNX Runtime."""

import numpy as np
import onnx
import pytest
from onnx import helper, numpy_helper
from support import optional_module

import xtir
from xtir.relax.frontend.onnx import from_onnx


class Fixed:
    """An input that is an initializer."""

    def __init__(self, value, dtype=None):
        self.array = np.asarray(value, dtype)


def normal(*shape, dtype="float32"):
    return np.random.default_rng(shape).normal(size=shape).astype(dtype)


def integers(low, high, *shape, dtype="int64"):
    return np.random.default_rng(shape).integers(low, high, shape).astype(dtype)


def model_of(op_type, inputs, outputs=1, opset=19, symbolic=False, **attributes):
    """With `symbolic`, each extent above 4 gets a name."""
    names = ["" if value is None else f"x{number}" for number, value in enumerate(inputs)]
    infos, initializers = [], []
    for name, value in zip(names, inputs):
        if isinstance(value, Fixed):
            initializers.append(numpy_helper.from_array(value.array, name))
        elif value is not None:
            shape = [f"n{extent}" if symbolic and extent > 4 else extent for extent in value.shape]
            infos.append(
                helper.make_tensor_value_info(name, helper.np_dtype_to_tensor_dtype(value.dtype), shape)
            )
    results = [f"y{number}" for number in range(outputs)]
    node = helper.make_node(op_type, names, results, **attributes)
    graph = helper.make_graph(
        [node], "net", infos, [onnx.ValueInfoProto(name=y) for y in results], initializers
    )
    return helper.make_model(graph, ir_version=10, opset_imports=[helper.make_opsetid("", opset)])


def feed_of(inputs):
    arrays = {f"x{number}": value for number, value in enumerate(inputs)}
    return {
        name: np.asarray(value)
        for name, value in arrays.items()
        if isinstance(value, np.ndarray | np.generic)
    }


def run(op_type, *inputs, target="llvm", **options):
    """The node's results, as a list."""
    if target == "opencl" and not xtir.opencl().exist:
        pytest.skip("there is no OpenCL device; install pocl-opencl-icd")
    module = from_onnx(model_of(op_type, inputs, **options))
    feed = feed_of(inputs)
    if target == "reference":
        found = xtir.execute(module, *feed.values())
    else:
        found = xtir.compile(module, target, emulate=target == "cuda")(**feed)
    return [np.asarray(result) for result in (found if isinstance(found, tuple) else [found])]


def run_in_onnx_runtime(op_type, *inputs, **options):
    onnxruntime = optional_module("onnxruntime")
    onnxruntime.set_default_logger_severity(3)
    model = model_of(op_type, inputs, **options)
    return onnxruntime.InferenceSession(model.SerializeToString()).run(None, feed_of(inputs))


def assert_close(found, expected, tolerance=1e-4):
    for got, want in zip(found, expected, strict=True):
        assert (got.dtype, got.shape) == (want.dtype, want.shape)
        if want.dtype.kind == "f":
            np.testing.assert_allclose(got, want, tolerance, tolerance)
        else:
            np.testing.assert_array_equal(got, want)
