"""Each engine in a process of its own, which prepares one workload at a time and times it on request."""

from __future__ import annotations

import os
import statistics
import time
from collections.abc import Callable
from concurrent.futures import Future, ProcessPoolExecutor
from dataclasses import dataclass
from functools import partial
from importlib import import_module
from importlib.util import find_spec
from multiprocessing import get_context
from typing import Any

import numpy as np
import numpy_peer
from numpy_peer import Call
from workloads import EPSILON, Array, Workload

_SHORTEST_SAMPLE = 1e-4
"""Seconds. Faster calls are timed in batches, so that reading the clock does not count."""


def function_of(workload: Workload) -> Any:
    return getattr(import_module("prim_funcs"), workload.operator)(*workload.sizes)


def _xtir(workload: Workload, arrays: list[Array]) -> Call:
    import xtir

    executable = xtir.compile(function_of(workload), "llvm", schedule=os.environ["BENCH_SCHEDULE"])
    return partial(executable["main"], *arrays)


def _onnx_node(workload: Workload) -> tuple[str, dict[str, Any]]:
    if workload.operator == "conv2d":
        window, stride = workload.sizes[-2:]
        return "Conv", {"pads": [window // 2] * 4, "strides": [stride] * 2}
    return {
        "matmul_transposed": ("Gemm", {"transB": 1}),
        "gemv": ("Gemm", {"transB": 1}),
        "softmax": ("Softmax", {}),
        "rms_norm": ("RMSNormalization", {"epsilon": EPSILON}),
        "gelu": ("Gelu", {}),
        "transpose": ("Transpose", {}),
    }.get(workload.operator, ("MatMul", {}))


def _onnxruntime(workload: Workload, arrays: list[Array]) -> Call:
    import onnxruntime
    from onnx import TensorProto, helper

    if workload.operator == "gemv":  # a row times the transposed matrix is several times faster than MatMul
        arrays = [arrays[1][None], arrays[0], arrays[2][None]]
    names = [f"v{n}" for n in range(len(arrays))]
    values = [helper.make_tensor_value_info(n, TensorProto.FLOAT, a.shape) for n, a in zip(names, arrays)]
    kind, attributes = _onnx_node(workload)
    node = helper.make_node(kind, names[:-1], names[-1:], **attributes)
    graph = helper.make_graph([node], "workload", values[:-1], values[-1:])
    model = helper.make_model(graph, opset_imports=[helper.make_opsetid("", 23)], ir_version=11)
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = int(os.environ["BENCH_THREADS"])
    session = onnxruntime.InferenceSession(model.SerializeToString(), options, ["CPUExecutionProvider"])
    binding = session.io_binding()
    for name, array in zip(names[:-1], arrays):
        binding.bind_input(name, "cpu", 0, np.float32, array.shape, array.ctypes.data)
    binding.bind_output(names[-1], "cpu", 0, np.float32, arrays[-1].shape, arrays[-1].ctypes.data)
    return partial(session.run_with_iobinding, binding)


def _tvm(workload: Workload, arrays: list[Array]) -> Call:
    tvm = import_module("tvm")
    function = import_module("tvm.script").from_source(function_of(workload).script())
    cpu = import_module("tvm.target.codegen").llvm_get_system_cpu()
    executable = tvm.compile(function, target=tvm.target.Target({"kind": "llvm", "mcpu": cpu}))
    return partial(executable["main"], *map(tvm.runtime.from_dlpack, arrays))


@dataclass(frozen=True)
class Engine:
    prepare: Callable[[Workload, list[Array]], Call]
    modules: tuple[str, ...]
    distribution: str

    @property
    def installed(self) -> bool:
        return all(find_spec(module) is not None for module in self.modules)


ENGINES = {
    "xtir": Engine(_xtir, ("xtir",), "xtir"),
    "numpy": Engine(numpy_peer.prepare, ("numpy",), "numpy"),
    "onnxruntime": Engine(_onnxruntime, ("onnx", "onnxruntime"), "onnxruntime"),
    "tvm": Engine(_tvm, ("tvm",), "apache-tvm"),
}


def print_row(name: str, *cells: str) -> None:
    print(f"{name:<34}" + "".join(f"{cell:>12}" for cell in cells), flush=True)


def settle() -> None:
    """Wait until this process's threads stop spinning, which would slow the next engine."""
    for _ in range(100):
        before = time.process_time()
        time.sleep(0.01)
        if time.process_time() - before < 0.001:
            return


def median_seconds(call: Call, seconds: float) -> float:
    """The median time of a call, over about `seconds` of calls."""
    samples: list[float] = []
    batch = 1
    end = time.perf_counter() + seconds
    while not samples or time.perf_counter() < end:
        start = time.perf_counter()
        for _ in range(batch):
            call()
        elapsed = time.perf_counter() - start
        if elapsed < _SHORTEST_SAMPLE:
            batch *= 2
        else:
            samples.append(elapsed / batch)
    return statistics.median(samples)


_loaded: dict[str, Any] = {}
"""In a worker: the current workload's call, and the arrays that it points into."""


def warm_up(engine: str) -> None:
    """Load the engine, so that its imports count towards no workload's compile time."""
    load(engine, Workload("matmul", (4, 4, 4)))


def load(engine: str, workload: Workload) -> float:
    """Prepare a workload, and return the seconds that this took."""
    _loaded.clear()
    arrays = workload.arrays()
    start = time.perf_counter()
    _loaded.update(call=ENGINES[engine].prepare(workload, arrays), arrays=arrays)
    elapsed = time.perf_counter() - start
    settle()
    return elapsed


def hold(call: Call, arrays: list[Array] | None = None) -> None:
    """Make `call` what `measure` times. The last of `arrays` is its output."""
    _loaded.update(call=call, arrays=arrays)


def measure(seconds: float) -> float:
    result = median_seconds(_loaded["call"], seconds)
    settle()
    return result


def output() -> Array:
    return _loaded["arrays"][-1]


class Worker:
    def __init__(self, engine: str, threads: int, schedule: str) -> None:
        # The process starts on the first submission, with the environment of that moment.
        for name in ("OPENBLAS_CORETYPE", "OPENBLAS_L2_SIZE"):
            os.environ.pop(name, None)
        for name in ("BENCH_THREADS", "XTIR_NUM_THREADS", "TVM_NUM_THREADS", "OMP_NUM_THREADS"):
            os.environ[name] = str(threads)
        os.environ["OPENBLAS_NUM_THREADS"] = str(threads if engine == "numpy" else 1)
        os.environ["BENCH_SCHEDULE"] = schedule
        self._pool = ProcessPoolExecutor(1, get_context("spawn"))
        self.ready: Future[None] = self._pool.submit(warm_up, engine)

    def ask(self, request: Callable[..., Any], *arguments: Any) -> Any:
        return self._pool.submit(request, *arguments).result()

    def close(self) -> None:
        self._pool.shutdown(cancel_futures=True)
