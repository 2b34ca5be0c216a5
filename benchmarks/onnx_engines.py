"""The engines that run ONNX models, each in a worker of its own."""

from __future__ import annotations

import os
import sys
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from functools import partial
from importlib.util import find_spec
from typing import Any

import engines
import numpy as np
from engines import Worker

Feed = dict[str, Any]
"""The inputs of a model, in its order."""
Model = Callable[[Feed], Callable[[], Any]]
"""Gives the call that runs it on some inputs."""


def _xtir(path: str) -> Model:
    """`path` may be that of an artifact."""
    import xtir

    if path.endswith(".onnx"):
        from xtir.relax.frontend.onnx import from_onnx

        function = xtir.compile(from_onnx(path))["main"]
    else:
        function = xtir.load(path)["main"]
    return lambda feed: partial(function, *feed.values())


def _onnxruntime(path: str) -> Model:
    import onnxruntime

    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = int(os.environ["BENCH_THREADS"])
    options.log_severity_level = 3
    session = onnxruntime.InferenceSession(path, options, ["CPUExecutionProvider"])
    return lambda feed: partial(session.run, None, feed)


def _openvino(path: str) -> Model:
    sys.modules["openvino_telemetry"] = None  # it then reports its use to no one
    import openvino

    options = {
        "PERFORMANCE_HINT": "LATENCY",
        "INFERENCE_PRECISION_HINT": "f32",
        "INFERENCE_NUM_THREADS": int(os.environ["BENCH_THREADS"]),
    }
    request = openvino.Core().compile_model(path, "CPU", options).create_infer_request()
    return lambda feed: lambda: request.infer(feed, share_inputs=True, share_outputs=True).to_tuple()


_LOADERS = {"xtir": _xtir, "onnxruntime": _onnxruntime, "openvino": _openvino}
INSTALLED = [name for name in _LOADERS if find_spec(name)]

_loaded: list[Model] = []
"""In a worker: its model."""


def load(engine: str, path: str) -> None:
    """In a worker."""
    engines.hold(lambda: None)
    _loaded.clear()
    _loaded.append(_LOADERS[engine](path))


def run(feed: Feed) -> list[Any]:
    """In a worker: the outputs. The same call is then the one to be timed."""
    call = _loaded[0](feed)
    engines.hold(call)
    outputs = call()
    if not isinstance(outputs, list | tuple):
        outputs = [outputs]
    engines.settle()
    return [np.array(output) for output in outputs]


@contextmanager
def started(names: Sequence[str], threads: int) -> Iterator[list[Worker]]:
    workers = [Worker("numpy", threads, "default") for _ in names]
    try:
        for worker in workers:
            worker.ready.result()
        yield workers
    finally:
        for worker in workers:
            worker.close()


def best_seconds(workers: Sequence[Worker], rounds: int, seconds: float) -> list[float]:
    """Of the call that each worker holds. They take turns."""
    times = [[worker.ask(engines.measure, seconds) for worker in workers] for _ in range(rounds)]
    return np.min(times, 0).tolist()


def _error_of(got: Any, want: Any) -> float:
    if got.shape != want.shape or got.dtype != want.dtype:
        return np.inf
    if np.array_equal(got, want):
        return 0.0
    if want.dtype.kind != "f":
        return np.inf
    differ = got != want  # equal infinities have no difference
    return float(np.linalg.norm(got[differ] - want[differ]) / np.linalg.norm(want[np.isfinite(want)]))


def error_of(got: Sequence[Any], want: Sequence[Any]) -> float:
    """The largest of the outputs' relative errors. It is infinite if shapes, types or integers differ."""
    return float(np.max([_error_of(own, other) for own, other in zip(got, want, strict=True)]))
