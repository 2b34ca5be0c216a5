"""Times single ONNX operators against ONNX Runtime, on one thread. Arguments choose cases by their words."""

from __future__ import annotations

import os
import sys
import timeit
from collections.abc import Callable, Iterator
from typing import Any, NamedTuple

import numpy as np
import onnx
import onnxruntime
from onnx import helper, numpy_helper

import xtir
from xtir.relax.frontend.onnx import from_onnx

RANDOM = np.random.default_rng(0)


class Case(NamedTuple):
    label: str
    op_type: str
    inputs: list[Any]
    """An array is fed, a TensorProto is an initializer, and None is left out."""
    attributes: dict[str, Any] | None = None
    outputs: int = 1


def _normal(*shape: int) -> np.ndarray:
    return RANDOM.standard_normal(shape, np.float32)


def _fixed(value: object) -> onnx.TensorProto:
    return numpy_helper.from_array(np.asarray(value))


def _boxes(count: int) -> np.ndarray:
    centers = RANDOM.uniform(0, 640, (1, count, 2))
    radii = RANDOM.uniform(10, 60, (1, count, 2))
    return np.concatenate([centers - radii, centers + radii], -1).astype("float32")


def _cases() -> Iterator[Case]:
    rows = [_normal(4000, 512), RANDOM.permutation(4000)[:2000, None], _normal(2000, 512)]
    yield Case("2,000 rows of 512", "ScatterND", rows)
    elements = [_normal(1000, 1000), RANDOM.integers(0, 1000, (1000, 500)), _normal(1000, 500)]
    yield Case("500,000 elements", "ScatterElements", elements, {"axis": 1})
    yield Case("5 of 150,000", "TopK", [_normal(1, 150_000), _fixed([5])], outputs=2)
    yield Case("300 of 24,000", "TopK", [_normal(8, 24_000), _fixed([300])], outputs=2)
    yield Case("1,000,000", "RandomNormalLike", [_normal(1000, 1000)])
    for length, step, samples in ((20, 5, 120_000), (400, 160, 480_000), (1024, 256, 480_000)):
        yield Case(
            f"frames of {length}", "STFT", [_normal(1, samples, 1), _fixed(step), _fixed(_normal(length))]
        )
    yield Case("100,003", "DFT", [_normal(1, 100_003, 2)])
    limits = [np.array([5000]), np.array([0.5], "float32")]
    yield Case("5,000 boxes", "NonMaxSuppression", [_boxes(5000), _normal(1, 1, 5000), *limits])
    yield Case("1,000,000", "NonZero", [_normal(1000, 1000) > 0.7])
    yield Case("100,000", "Unique", [RANDOM.integers(0, 5000, 100_000)], outputs=4)
    image = _normal(1, 64, 128, 128)
    for mode in ("nearest", "linear"):
        sizes = [image, None, None, np.array([256, 256])]
        yield Case(f"{mode}, sizes at run time", "Resize", sizes, {"mode": mode, "axes": [2, 3]})
    photo = [_normal(1, 3, 1080, 1920), None, None, _fixed([1, 3, 224, 224])]
    yield Case("antialias", "Resize", photo, {"mode": "cubic", "antialias": 1})
    yield Case("64 channels", "GridSample", [image, _normal(1, 128, 128, 2) / 2])
    regions = [_normal(1, 256, 50, 50), _boxes(300)[0] / 16, np.zeros(300, "int64")]
    yield Case(
        "300 regions", "RoiAlign", regions, {"output_height": 7, "output_width": 7, "sampling_ratio": 2}
    )
    yield Case(
        "64 channels", "DeformConv", [_normal(1, 64, 56, 56), _normal(64, 64, 3, 3), _normal(1, 18, 54, 54)]
    )


def _model_and_feed(case: Case) -> tuple[onnx.ModelProto, dict[str, np.ndarray]]:
    names = ["" if value is None else f"x{number}" for number, value in enumerate(case.inputs)]
    results = [f"y{number}" for number in range(case.outputs)]
    node = helper.make_node(case.op_type, names, results, **(case.attributes or {}))
    graph = helper.make_graph([node], "net", [], [onnx.ValueInfoProto(name=name) for name in results])
    feed: dict[str, np.ndarray] = {}
    for name, value in zip(names, case.inputs):
        if isinstance(value, onnx.TensorProto):
            value.name = name
            graph.initializer.append(value)
        elif value is not None:
            feed[name] = value
            dtype = helper.np_dtype_to_tensor_dtype(value.dtype)
            graph.input.append(helper.make_tensor_value_info(name, dtype, value.shape))
    return helper.make_model(graph, ir_version=10, opset_imports=[helper.make_opsetid("", 19)]), feed


def _milliseconds(call: Callable[[], object]) -> float:
    return min(timeit.repeat(call, number=1, repeat=9)) * 1e3


def _report(case: Case) -> None:
    model, feed = _model_and_feed(case)
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = 1
    session = onnxruntime.InferenceSession(model.SerializeToString(), options)
    function = xtir.compile(from_onnx(model))["main"]
    ours = _milliseconds(lambda: function(**feed))
    theirs = _milliseconds(lambda: session.run(None, feed))
    print(f"| {case.op_type} | {case.label} | {ours:.2f} | {theirs:.2f} |", flush=True)


def main(words: list[str]) -> None:
    os.environ["XTIR_NUM_THREADS"] = "1"
    print("| Operator | Case | xtir, ms | ONNX Runtime, ms |\n| --- | --- | --- | --- |")
    for case in _cases():
        if all(word in f"{case.op_type} {case.label}" for word in words):
            _report(case)


if __name__ == "__main__":
    main(sys.argv[1:])
