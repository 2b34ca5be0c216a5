"""Whole ONNX models beside ONNX Runtime: the time of a call, of a first compile, and of later loads."""

from __future__ import annotations

import os
import re
import subprocess
import sys
import tempfile
from collections.abc import Callable
from dataclasses import dataclass, field
from functools import partial
from pathlib import Path
from typing import Any

import engines
import numpy as np
from engines import Worker

_TOLERANCE = 1e-4
_ROUND_SECONDS = 0.5


def minilm(_: Path) -> str:
    from huggingface_hub import hf_hub_download

    return hf_hub_download("Xenova/all-MiniLM-L6-v2", "onnx/model.onnx")


def resnet50(folder: Path) -> str:
    """The model in onnx's test data, whose weights are all one number, with seeded random ones."""
    import onnx

    model = onnx.load(Path(onnx.__file__).parent / "backend/test/data/light/light_resnet50.onnx")
    graph, random = model.graph, np.random.default_rng(0)
    known = {tensor.name: onnx.numpy_helper.to_array(tensor) for tensor in graph.initializer}
    known |= {
        n.output[0]: np.empty(known.pop(n.input[0]), "float32")
        for n in graph.node
        if n.op_type == "ConstantOfShape"
    }
    nodes = [node for node in graph.node if node.op_type != "ConstantOfShape"]
    for node in nodes:
        for number, name in enumerate(node.input):
            if name in known and (weight := known[name]).dtype == np.float32:
                if node.op_type == "BatchNormalization" and number in (1, 4):
                    known[name] = random.uniform(0.5, 1, weight.shape).astype("float32")
                else:
                    spread = (weight.size / len(weight)) ** -0.5 if weight.ndim > 1 else 0.1
                    known[name] = random.normal(0, spread, weight.shape).astype("float32")
    used = {name for node in nodes for name in node.input}
    inputs = [info for info in graph.input if info.name in used and info.name not in known]
    weights = [onnx.numpy_helper.from_array(array, name) for name, array in known.items() if name in used]
    rebuilt = onnx.helper.make_graph(nodes, "resnet50", inputs, graph.output, weights)
    onnx.save(
        onnx.helper.make_model(rebuilt, opset_imports=model.opset_import, ir_version=4),
        folder / "resnet50.onnx",
    )
    return str(folder / "resnet50.onnx")


@dataclass(frozen=True)
class Model:
    name: str
    fetch: Callable[[Path], str]
    cases: list[dict[str, int]] = field(default_factory=lambda: [{}])
    """Values of its symbolic sizes. It is compiled once for all."""


MODELS = [
    Model(
        "MiniLM-L6",
        minilm,
        [{"batch_size": b, "sequence_length": n} for b, n in ((1, 128), (8, 64), (1, 16))],
    ),
    Model("ResNet-50", resnet50),
]


def inputs_of(path: str, sizes: dict[str, int]) -> dict[str, Any]:
    import onnx

    random, found = np.random.default_rng(1), {}
    for info in onnx.load(path).graph.input:
        shape = [sizes.get(d.dim_param, d.dim_value) for d in info.type.tensor_type.shape.dim]
        if info.type.tensor_type.elem_type == onnx.TensorProto.FLOAT:
            found[info.name] = random.normal(0, 1, shape).astype("float32")
        else:
            found[info.name] = random.integers(0, 30000 if info.name == "input_ids" else 2, shape)
    return found


def prepare(engine: str, path: str, inputs: dict[str, Any]) -> Any:
    """In a worker: load a model, and return its first output."""
    if engine == "xtir":
        import xtir

        call = partial(xtir.load(path)["main"], **inputs)
    else:
        import onnxruntime

        options = onnxruntime.SessionOptions()
        options.intra_op_num_threads = int(os.environ["BENCH_THREADS"])
        call = partial(
            onnxruntime.InferenceSession(path, options, ["CPUExecutionProvider"]).run, None, inputs
        )
    engines.hold(call)
    return np.asarray(call() if engine == "xtir" else call()[0])


def _seconds(statement: str, cache: Path) -> float:
    """Of a statement in a new process, with xtir's imports."""
    program = f"from time import time; start = time(); import xtir; {statement}; print(time() - start)"
    return float(
        subprocess.check_output(
            [sys.executable, "-c", program], env=os.environ | {"XTIR_CACHE_DIR": str(cache)}
        )
    )


def _compare(model: Model, folder: Path, workers: dict[str, Worker], rounds: int) -> bool:
    source, artifact, right = model.fetch(folder), str(folder / "model.xtir"), True
    compiling = f"from xtir.relax.frontend.onnx import from_onnx; ex = xtir.compile(from_onnx({source!r}))"
    cold = _seconds(f"{compiling}; ex.export_library({artifact!r})", folder / model.name)
    warm, load = (
        min(_seconds(s, folder / model.name) for _ in range(3))
        for s in (compiling, f"xtir.load({artifact!r})")
    )
    for sizes in model.cases:
        inputs, name = inputs_of(source, sizes), f"{model.name} {'x'.join(map(str, sizes.values()))}"
        got, want = (
            w.ask(prepare, e, artifact if e == "xtir" else source, inputs) for e, w in workers.items()
        )
        times = [
            [worker.ask(engines.measure, _ROUND_SECONDS) for worker in workers.values()]
            for _ in range(rounds)
        ]
        (own, peer), error = np.min(times, 0), np.linalg.norm(got - want) / np.linalg.norm(want)
        cells = [
            f"{own * 1e3:.2f}",
            f"{peer * 1e3:.2f}",
            f"{peer / own:.2f}",
            f"{error:.1e}",
            *(f"{s:.2f}" for s in (cold, warm, load)),
        ]
        engines.print_row(name, *cells)
        if not error <= _TOLERANCE:
            print(f"FAILED: the results of {name} differ", file=sys.stderr)
            right = False
    return right


def report(only: str, threads: int, rounds: int) -> bool:
    """Print the table, and return whether the results agree."""
    engines.print_row(
        "float32, ms per call", "xtir", "onnxruntime", "peer/xtir", "error", "cold s", "cached s", "load s"
    )
    workers = {name: Worker(name, threads, "default") for name in ("xtir", "onnxruntime")}
    try:
        for worker in workers.values():
            worker.ready.result()
        with tempfile.TemporaryDirectory() as folder:
            verdicts = [_compare(m, Path(folder), workers, rounds) for m in MODELS if re.search(only, m.name)]
        return all(verdicts)
    finally:
        for worker in workers.values():
            worker.close()
