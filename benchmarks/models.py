"""Whole ONNX models beside ONNX Runtime: the time of a call, of a first compile and of a load; and memory."""

from __future__ import annotations

import os
import statistics
import subprocess
import sys
import tempfile
from dataclasses import dataclass
from functools import partial
from importlib import import_module
from pathlib import Path
from typing import Any

import engines
import numpy as np
from engines import Worker

_TOLERANCE = 1e-4
_ROUND_SECONDS = 0.25


@dataclass(frozen=True)
class Model:
    title: str
    source: str
    """A function of networks.py, or else a model in onnx's test data."""
    sizes: tuple[tuple[str, int], ...] = ()
    is_symbolic: bool = False
    """It is compiled once, for all values of its sizes."""

    @property
    def name(self) -> str:
        sizes = "x".join(str(value) for _, value in self.sizes)
        name = f"{self.title} {sizes}".strip()
        if self.is_symbolic:
            name += ", symbolic"
        return name

    def fetch(self, folder: Path) -> str:
        networks = import_module("networks")
        return getattr(networks, self.source, partial(networks.light, self.source))(folder)


MODELS = [
    *(
        Model("MiniLM-L6", "minilm", (("batch_size", batch), ("sequence_length", length)), is_symbolic)
        for is_symbolic in (False, True)
        for batch, length in ((1, 128), (8, 64))
    ),
    Model("ResNet-50", "resnet50"),
    Model("MobileNetV2", "mobilenet_v2"),
    Model("distilgpt2 after", "distilgpt2", (("past", 64),), True),
]
OTHERS = [
    Model("MiniLM-L6", "minilm", (("batch_size", 1), ("sequence_length", 16)), True),
    Model("MiniLM-L6", "minilm", (("batch_size", 1), ("sequence_length", 512)), True),
    *(
        Model(name, name)
        for name in ("squeezenet", "shufflenet", "inception_v2", "densenet121", "zfnet512", "vgg19")
    ),
]


def inputs_of(path: str, sizes: dict[str, int]) -> dict[str, Any]:
    import onnx

    random = np.random.default_rng(1)
    found: dict[str, Any] = {}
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

        call = partial(xtir.load(path)["main"], *inputs.values())
    else:
        import onnxruntime

        options = onnxruntime.SessionOptions()
        options.intra_op_num_threads = int(os.environ["BENCH_THREADS"])
        options.log_severity_level = 3
        session = onnxruntime.InferenceSession(path, options, ["CPUExecutionProvider"])
        call = partial(session.run, None, inputs)
    engines.hold(call)
    found = call()
    if isinstance(found, list | tuple):
        found = found[0]
    return np.asarray(found)


def run_alone(engine: str, path: str, inputs: str) -> None:
    """In a new process. The peak of its memory is counted from after the model is loaded."""
    prepare(engine, path, dict(np.load(inputs)))
    Path("/proc/self/clear_refs").write_text("5")
    engines.measure(0.05)


def _in_new_process(statement: str) -> tuple[float, float]:
    """Its seconds, with all imports; and its peak MiB."""
    peak = "[line.split()[1] for line in open('/proc/self/status') if line.startswith('VmHWM')][0]"
    program = f"from time import time; start = time(); {statement}; print(time() - start, {peak})"
    options: Any = {"env": os.environ | {"XTIR_CACHE_DIR": ""}, "cwd": Path(__file__).parent}
    seconds, kibibytes = subprocess.check_output([sys.executable, "-c", program], **options).split()
    return float(seconds), int(kibibytes) / 1024


class _Run:
    def __init__(self, folder: Path, workers: dict[str, Worker], rounds: int) -> None:
        self.folder = folder
        self.workers = workers
        self.rounds = rounds
        self.sources: dict[str, str] = {}
        self.compiled: dict[str, tuple[str, float]] = {}

    def compile(self, source: str, shapes: dict[str, tuple[int, ...]] | None) -> tuple[str, float]:
        """The path of the artifact, and the seconds that it took to make."""
        call = f"from_onnx({source!r}, {shapes!r})"
        if call not in self.compiled:
            artifact = str(self.folder / f"{len(self.compiled)}.xtir")
            imports = "import xtir; from xtir.relax.frontend.onnx import from_onnx"
            seconds, _ = _in_new_process(f"{imports}; xtir.compile({call}).export_library({artifact!r})")
            self.compiled[call] = artifact, seconds
        return self.compiled[call]

    def peak_memory(self, engine: str, path: str, inputs: dict[str, Any]) -> float:
        saved = str(self.folder / "inputs.npz")
        np.savez(saved, **inputs)
        _, peak = _in_new_process(f"from models import run_alone; run_alone({engine!r}, {path!r}, {saved!r})")
        return peak

    def best_seconds(self) -> list[float]:
        """Of each engine. They take turns."""
        rounds: list[list[float]] = []
        for _ in range(self.rounds):
            rounds.append([worker.ask(engines.measure, _ROUND_SECONDS) for worker in self.workers.values()])
        return np.min(rounds, 0).tolist()

    def compare(self, model: Model) -> float | None:
        """The peer's time over xtir's, if their results agree."""
        if model.source not in self.sources:
            self.sources[model.source] = model.fetch(self.folder)
        source = self.sources[model.source]
        inputs = inputs_of(source, dict(model.sizes))
        shapes = None
        if not model.is_symbolic:
            shapes = {name: array.shape for name, array in inputs.items()}
        artifact, cold = self.compile(source, shapes)
        paths = {"xtir": artifact, "onnxruntime": source}
        peaks = [self.peak_memory(engine, path, inputs) for engine, path in paths.items()]
        load = min(_in_new_process(f"import xtir; xtir.load({artifact!r})")[0] for _ in range(2))
        got, want = (worker.ask(prepare, name, paths[name], inputs) for name, worker in self.workers.items())
        own, peer = self.best_seconds()
        error = np.linalg.norm(got - want) / np.linalg.norm(want)
        cells = [f"{figure:.2f}" for figure in (own * 1e3, peer * 1e3, peer / own, cold, load)]
        cells += [f"{peak:.0f}" for peak in peaks]
        engines.print_row(model.name, *cells, f"{error:.1e}")
        if not error <= _TOLERANCE:
            print(f"FAILED: the results of {model.name} differ", file=sys.stderr)
            return None
        return peer / own


def report(models: list[Model], threads: int, rounds: int) -> bool:
    """Print the table, and return whether the results agree."""
    heads = "xtir", "onnxruntime", "peer/xtir", "compile s", "load s", "xtir MiB", "peer MiB", "error"
    engines.print_row("float32, ms per call", *heads)
    workers = {name: Worker(name, threads, "default") for name in ("xtir", "onnxruntime")}
    try:
        for worker in workers.values():
            worker.ready.result()
        with tempfile.TemporaryDirectory() as folder:
            ratios = list(map(_Run(Path(folder), workers, rounds).compare, models))
    finally:
        for worker in workers.values():
            worker.close()
    if right := [ratio for ratio in ratios if ratio is not None]:
        mean = statistics.geometric_mean(right)
        print(
            f"\nonnxruntime / xtir over {len(right)} models: geometric mean {mean:.2f},",
            f"minimum {min(right):.2f}",
        )
    return len(right) == len(ratios)
