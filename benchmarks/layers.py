"""Times layers that are cut from real models, beside ONNX Runtime and this machine's ceilings."""

from __future__ import annotations

import argparse
import json
import re
import statistics
import sys
from collections import Counter
from collections.abc import Hashable, Iterator
from dataclasses import asdict, dataclass
from pathlib import Path

import exports
import numpy as np
import onnx_engines
from architectures import ARCHITECTURES
from engines import Worker
from feeds import feeds_of

from xtir.dialects.support.target import thread_count

_SOURCES = [
    *ARCHITECTURES,
    *"piper kokoro wav2vec2 whisper_encoder detr detector lstm_tagger".split(),
]
_TOLERANCE = 1e-4
_ROUND_SECONDS = 0.03

_peaks: list[float] = []
"""In a worker: the FMA rates that it has measured. A busy moment gives a low one."""


@dataclass(frozen=True)
class Case:
    title: str
    stem: str
    """Of its files: the inputs, the model with fixed sizes, and that with symbolic ones."""
    flops: int
    bytes: int
    has_symbolic: bool


def _cut(source: str, count: int, folder: Path, seen: Counter[Hashable]) -> Iterator[Case]:
    import cutting
    import onnx

    model = onnx.load(exports.fetch(source))
    layers = cutting.layers_of(model, feeds_of(source)[:2])
    for number, layer in enumerate(cutting.chosen(layers, count, seen)):
        stem = f"{source}{number}"
        np.savez(folder / f"{stem}.npz", **layer.inputs)
        onnx.save(layer.model(model, False), folder / f"{stem}.onnx")
        if layer.shapes:
            onnx.save(layer.model(model, True), folder / f"{stem}.symbolic.onnx")
        yield Case(layer.title, stem, layer.flops, layer.bytes, bool(layer.shapes))


def cases(count: int, folder: Path) -> list[Case]:
    """They are cut once, and kept in `folder`."""
    index = folder / "index.json"
    if not index.exists():
        folder.mkdir(parents=True, exist_ok=True)
        seen: Counter[Hashable] = Counter()
        found = {case.title: case for source in _SOURCES for case in _cut(source, count, folder, seen)}
        index.write_text(json.dumps([asdict(case) for case in found.values()]))
    return [Case(**fields) for fields in json.loads(index.read_text())]


def _least_seconds(flops: int, size: int) -> float:
    """In a worker: what the FMAs or the bandwidth allow."""
    from xtir.target import Target
    from xtir.tools.ceilings import bandwidth, peak_flops

    target = Target("llvm")
    _peaks.append(peak_flops.__wrapped__(target))
    return max(flops / max(_peaks), size / bandwidth(target, size))


def _times(case: Case, folder: Path, workers: list[Worker], rounds: int) -> list[float]:
    """Of ONNX Runtime and xtir with fixed sizes, then of both with symbolic ones."""
    paths = [folder / f"{case.stem}.onnx"]
    if case.has_symbolic:
        paths.append(folder / f"{case.stem}.symbolic.onnx")
    feed = dict(np.load(folder / f"{case.stem}.npz"))
    jobs = [(engine, str(path)) for path in paths for engine in ("onnxruntime", "xtir")]
    outputs = []
    for worker, job in zip(workers, jobs):
        worker.ask(onnx_engines.load, *job)
        outputs.append(worker.ask(onnx_engines.run, feed))
    error = np.max([onnx_engines.error_of(got, outputs[0]) for got in outputs[1:]])
    if not error <= _TOLERANCE:
        raise ValueError(f"the results differ by {error:.1e}")
    return onnx_engines.best_seconds(workers[: len(jobs)], rounds, _ROUND_SECONDS)


def _summarize(title: str, ratios: dict[str, float], limit: float) -> None:
    """A `limit` below 1 is a least value, and another a greatest one."""
    if not ratios:
        return
    ranked = sorted(ratios, key=ratios.__getitem__, reverse=limit > 1)
    beyond = sum(ratio > limit if limit > 1 else ratio < limit for ratio in ratios.values())
    mean = statistics.geometric_mean(ratios.values())
    print(f"{title} over {len(ratios)}: geometric mean {mean:.2f}, {beyond} beyond {limit},", end=" ")
    print(f"worst {ratios[ranked[0]]:.2f} ({ranked[0]})")


def _print_row(name: str, *cells: str) -> None:
    print(f"{name:<78}" + "".join(f"{cell:>10}" for cell in cells), flush=True)


def report(chosen: list[Case], folder: Path, threads: int, rounds: int) -> bool:
    """Print the table, and return whether all results agree."""
    _print_row(f"threads: {threads}", "xtir ms", "peer/xtir", "ceiling", "symbolic", "/fixed")
    fixed, symbolic, slowdowns, shares = {}, {}, {}, {}
    with onnx_engines.started(["onnxruntime", "xtir"] * 2, threads) as workers:
        for case in chosen:
            name = f"{case.stem} {case.title}"
            try:
                peer, own, *others = _times(case, folder, workers, rounds)
            except Exception as error:  # one layer's failure must not cost the others' figures
                print(f"FAILED: {name}: {str(error)[:300]}", file=sys.stderr)
                continue
            fixed[name] = peer / own
            shares[name] = workers[1].ask(_least_seconds, case.flops, case.bytes) / own
            cells = [f"{own * 1e3:.3f}", f"{fixed[name]:.2f}", f"{shares[name]:.0%}"]
            if others:
                symbolic[name] = others[0] / others[1]
                slowdowns[name] = others[1] / own
                cells += [f"{symbolic[name]:.2f}", f"{slowdowns[name]:.2f}"]
            _print_row(name, *cells)
    _summarize("onnxruntime / xtir, fixed", fixed, 0.8)
    _summarize("onnxruntime / xtir, symbolic", symbolic, 0.8)
    _summarize("symbolic / fixed", slowdowns, 1.25)
    _summarize("share of the ceiling", shares, 0.1)
    return len(fixed) == len(chosen)


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--only", metavar="REGEX", default="", help="the layers whose names match")
    parser.add_argument("--each", type=int, default=6, help="layers of each model; default: %(default)s")
    parser.add_argument("--threads", type=int, default=thread_count(), help="default: the CPUs available")
    parser.add_argument("--rounds", type=int, default=4)
    args = parser.parse_args()
    folder = exports.FOLDER / f"layers{args.each}"
    chosen = [case for case in cases(args.each, folder) if re.search(args.only, f"{case.stem} {case.title}")]
    return not report(chosen, folder, args.threads, args.rounds)


if __name__ == "__main__":
    sys.exit(main())
