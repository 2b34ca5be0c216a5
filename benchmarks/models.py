"""Whole ONNX models beside their peers: the time of a call, of a compile and of a load; and memory."""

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
import onnx_engines
from engines import Worker

_TOLERANCE = 1e-4
_TOLERANCES = {"piper": 1e-3}
"""ONNX Runtime's own waveform changes by 5e-5 with its level of optimization."""
_PEER_TOLERANCE = 1e-2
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

    def inputs(self, path: str) -> dict[str, Any]:
        return inputs_of(path, dict(self.sizes))


class Export(Model):
    """Its source is one of exports.py, which may need PyTorch. It runs at its usual sizes."""

    def fetch(self, folder: Path) -> str:
        return import_module("exports").fetch(self.source)

    def inputs(self, path: str) -> dict[str, Any]:
        return import_module("feeds").feeds_of(self.source)[:2][-1]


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
WHOLE = [
    Export("Piper", "piper", is_symbolic=True),
    Export("wav2vec2", "wav2vec2", is_symbolic=True),
    Export("Whisper-tiny encoder", "whisper_encoder"),
    Export("ConvNeXt-T", "convnext"),
    Export("U-Net", "unet"),
    Export("DETR", "detr"),
    Export("LSTM tagger", "lstm_tagger", is_symbolic=True),
    *(model for model in MODELS if model.sizes[:1] != (("batch_size", 8),) and model.is_symbolic),
    *(model for model in MODELS if not model.sizes),
    Model("VGG-19", "vgg19"),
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


def run_alone(engine: str, path: str, inputs: str) -> None:
    """In a new process. The peak of its memory is counted from after the model is loaded."""
    onnx_engines.load(engine, path)
    onnx_engines.run(dict(np.load(inputs)))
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

    def peer_of(self, name: str, source: str, inputs: dict[str, Any], want: list[Any]) -> Worker | None:
        """Its worker, ready to be timed, unless it cannot run the model or gives other results."""
        worker = self.workers[name]
        try:
            worker.ask(onnx_engines.load, name, source)
            error = onnx_engines.error_of(worker.ask(onnx_engines.run, inputs), want)
        except RuntimeError as problem:
            print(f"{name} cannot run it: {str(problem)[-200:]}", file=sys.stderr)
            return None
        if not error <= _PEER_TOLERANCE:
            print(f"the results of {name} differ by {error:.1e}", file=sys.stderr)
            return None
        return worker

    def compare(self, model: Model) -> float | None:
        """The best peer's time over xtir's, if the results agree."""
        if model.source not in self.sources:
            self.sources[model.source] = model.fetch(self.folder)
        source = self.sources[model.source]
        inputs = model.inputs(source)
        shapes = None
        if not model.is_symbolic:
            shapes = {name: array.shape for name, array in inputs.items()}
        artifact, cold = self.compile(source, shapes)
        paths = {"xtir": artifact, "onnxruntime": source}
        peaks = [self.peak_memory(engine, path, inputs) for engine, path in paths.items()]
        load, _ = _in_new_process(f"import xtir; xtir.load({artifact!r})")
        timed = {name: self.workers[name] for name in paths}
        for name, worker in timed.items():
            worker.ask(onnx_engines.load, name, paths[name])
        got, want = (worker.ask(onnx_engines.run, inputs) for worker in timed.values())
        if "openvino" in self.workers and (worker := self.peer_of("openvino", source, inputs, want)):
            timed["openvino"] = worker
        times = dict(zip(timed, onnx_engines.best_seconds(list(timed.values()), self.rounds, _ROUND_SECONDS)))
        ratio = min(seconds for name, seconds in times.items() if name != "xtir") / times["xtir"]
        error = onnx_engines.error_of(got, want)
        cells = [f"{times[name] * 1e3:.2f}" if name in times else "-" for name in self.workers]
        cells += [f"{figure:.2f}" for figure in (ratio, cold, load)]
        cells += [f"{peak:.0f}" for peak in peaks]
        engines.print_row(model.name, *cells, f"{error:.1e}")
        if not error <= _TOLERANCES.get(model.source, _TOLERANCE):
            print(f"FAILED: the results of {model.name} differ", file=sys.stderr)
            return None
        return ratio


def report(models: list[Model], threads: int, rounds: int) -> bool:
    """Print the table, and return whether the results agree."""
    names = onnx_engines.INSTALLED
    heads = "peer/xtir", "compile s", "load s", "xtir MiB", "ORT MiB", "error"
    engines.print_row("float32, ms per call", *names, *heads)
    with onnx_engines.started(names, threads) as workers, tempfile.TemporaryDirectory() as folder:
        ratios = list(map(_Run(Path(folder), dict(zip(names, workers)), rounds).compare, models))
    if right := [ratio for ratio in ratios if ratio is not None]:
        mean = statistics.geometric_mean(right)
        print(f"\nbest peer / xtir over {len(right)} models:", end=" ")
        print(f"geometric mean {mean:.2f}, minimum {min(right):.2f}")
    return len(right) == len(ratios)
