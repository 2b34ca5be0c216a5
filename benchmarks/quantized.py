"""Low precision: int8 models beside ONNX Runtime and OpenVINO, and 16-bit matmuls beside float32."""

from __future__ import annotations

import logging
import sys
import tempfile
from dataclasses import dataclass
from functools import partial
from importlib import import_module
from pathlib import Path
from typing import Any

import engines
import models
import numpy as np
import onnx_engines
from engines import Worker, print_row

_ROUND_SECONDS = 0.25


@dataclass(frozen=True)
class Quantized:
    name: str
    source: str
    """A function of quantized_networks.py, which gives the float32 model."""
    quantizer: str
    """Another, which quantizes it."""
    beside_float: bool = False


@dataclass(frozen=True)
class Matmul:
    sizes: tuple[int, int, int]
    has_weights: bool
    """The second operand is a constant."""

    @property
    def name(self) -> str:
        return f"{'dense' if self.has_weights else 'matmul'} {'x'.join(map(str, self.sizes))}"


WORKLOADS = [
    Quantized("ResNet-50, per channel", "resnet50", "per_channel", beside_float=True),
    Quantized("ResNet-50, per tensor", "resnet50", "per_tensor"),
    Quantized("DistilBERT 128, per tensor", "distilbert", "per_tensor", beside_float=True),
    Quantized("DistilBERT 128, per channel", "distilbert", "products_per_channel"),
    Quantized("MobileNetV2, per channel", "mobilenet_v2", "per_channel"),
    Quantized("MiniLM-L6 128, dynamic", "minilm", "dynamic"),
    Matmul((1024, 1024, 1024), False),
    Matmul((128, 3072, 768), True),
    Matmul((1, 4096, 4096), True),
]
_SIZES = {"batch_size": 1, "sequence_length": 128}


def _load_fixed(path: str, feed: onnx_engines.Feed) -> list[Any]:
    """In a worker: compile a model for the shapes of `feed`, and give its outputs."""
    import xtir
    from xtir.relax.frontend.onnx import from_onnx

    shapes = {name: array.shape for name, array in feed.items()}
    call = partial(xtir.compile(from_onnx(path, shapes))["main"], *feed.values())
    engines.hold(call)
    outputs = call()
    return [np.array(output) for output in (outputs if isinstance(outputs, tuple) else [outputs])]


def _as_written(path: str, feed: onnx_engines.Feed) -> list[Any]:
    """The outputs by ONNX Runtime with no fusion, so that QDQ is computed in float32 and cannot saturate."""
    import onnxruntime

    options = onnxruntime.SessionOptions()
    options.graph_optimization_level = onnxruntime.GraphOptimizationLevel.ORT_DISABLE_ALL
    options.log_severity_level = 3
    return list(onnxruntime.InferenceSession(path, options).run(None, feed))


def _outputs(name: str, worker: Worker, path: str, feed: onnx_engines.Feed) -> list[Any]:
    if name == "xtir":
        return worker.ask(_load_fixed, path, feed)
    worker.ask(onnx_engines.load, name, path)
    return worker.ask(onnx_engines.run, feed)


def _compare(model: Quantized, workers: dict[str, Worker], folder: Path, rounds: int) -> bool:
    """Each rounding to a byte may go either way, so the results may differ by what quantization costs."""
    networks = import_module("quantized_networks")
    source = getattr(networks, model.source)(folder)
    feed = models.inputs_of(source, _SIZES)
    path = str(folder / "quantized.onnx")
    getattr(networks, model.quantizer)(source, path, feed)
    written = _as_written(path, feed)
    noise = onnx_engines.error_of(written, _as_written(source, feed))
    errors = [onnx_engines.error_of(_outputs(*engine, path, feed), written) for engine in workers.items()]
    times = onnx_engines.best_seconds(list(workers.values()), rounds, _ROUND_SECONDS)
    cells = [f"{seconds * 1e3:.2f}" for seconds in times]
    cells.append(f"{min(times[1:]) / times[0]:.2f}")
    if model.beside_float:
        workers["xtir"].ask(_load_fixed, source, feed)
        (in_float,) = onnx_engines.best_seconds([workers["xtir"]], rounds, _ROUND_SECONDS)
        cells.append(f"{in_float / times[0]:.2f}")
    else:
        cells.append("-")
    print_row(model.name, *cells, *(f"{error:.3f}" for error in (*errors, noise)))
    if not errors[0] <= noise:
        print(f"FAILED: the results of {model.name} differ", file=sys.stderr)
    return errors[0] <= noise


def _report_saturation(workers: dict[str, Worker], folder: Path) -> bool:
    path, feed, exact = import_module("quantized_networks").one_product(folder)
    wrong = [np.mean(abs(_outputs(*engine, path, feed)[0] - exact) > 0.5) for engine in workers.items()]
    print_row("wrong sums, on random bytes", *(f"{share:.0%}" for share in wrong))
    return not wrong[0]


def _load_matmul(matmul: Matmul, dtype: str) -> bool:
    """In a worker. Returns whether the result is right; the data are small integers, so it is exact."""
    import xtir
    from xtir.script import ir_builder
    from xtir.script.ir_builder import relax as R

    import_module("ml_dtypes")  # it gives NumPy the name bfloat16
    m, n, k = matmul.sizes
    random = np.random.default_rng(0)
    a, b = (random.integers(-2, 3, shape).astype(dtype) for shape in ((m, k), (k, n)))
    with ir_builder.IRBuilder() as builder, R.function():
        R.func_name("main")
        lhs = R.arg("a", R.Tensor(a.shape, dtype))
        rhs = R.const(b) if matmul.has_weights else R.arg("b", R.Tensor(b.shape, dtype))
        R.func_ret_value(R.matmul(lhs, rhs))
    call = partial(xtir.compile(xtir.IRModule.from_expr(builder.get()))["main"], a)
    if not matmul.has_weights:
        call = partial(call, b)
    engines.hold(call)
    return np.array_equal(call(), (a.astype("float32") @ b.astype("float32")).astype(dtype))


def _report_matmuls(matmuls: list[Matmul], threads: int, rounds: int) -> bool:
    dtypes = "float32", "float16", "bfloat16"
    print_row("xtir, ms per call", *dtypes, "f32/f16", "f32/bf16")
    right = True
    with onnx_engines.started(dtypes, threads) as workers:
        for matmul in matmuls:
            for dtype, worker in zip(dtypes, workers):
                if not worker.ask(_load_matmul, matmul, dtype):
                    print(f"FAILED: the result of {matmul.name} in {dtype} is wrong", file=sys.stderr)
                    right = False
            times = onnx_engines.best_seconds(workers, rounds, _ROUND_SECONDS)
            gains = [times[0] / seconds for seconds in times[1:]]
            print_row(
                matmul.name,
                *(f"{seconds * 1e3:.3f}" for seconds in times),
                *(f"{gain:.2f}" for gain in gains),
            )
    return right


def _report_models(quantized: list[Quantized], threads: int, rounds: int) -> bool:
    names = onnx_engines.INSTALLED
    logging.disable(logging.WARNING)  # the quantizer's advice
    errors = [f"{name[:5]} error" for name in names]
    print_row("int8, ms per call", *names, "peer/xtir", "f32/int8", *errors, "int8 noise")
    with onnx_engines.started(names, threads) as started, tempfile.TemporaryDirectory() as folder:
        workers = dict(zip(names, started))
        verdicts = [_compare(model, workers, Path(folder), rounds) for model in quantized]
        return _report_saturation(workers, Path(folder)) and all(verdicts)


def report(workloads: list[Any], threads: int, rounds: int) -> bool:
    """Print the tables, and return whether xtir's results are right."""
    quantized = [workload for workload in workloads if isinstance(workload, Quantized)]
    matmuls = [workload for workload in workloads if isinstance(workload, Matmul)]
    right = not quantized or _report_models(quantized, threads, rounds)
    if quantized and matmuls:
        print()
    return (not matmuls or _report_matmuls(matmuls, threads, rounds)) and right
