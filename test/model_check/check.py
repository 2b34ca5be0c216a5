"""Compiles whole ONNX models, once each, and compares their results and speed with ONNX Runtime's at three sizes."""

import argparse
import os
import sys
import time
from functools import partial
from pathlib import Path

ROOT = Path(__file__).parents[2]
sys.path.append(str(ROOT / "benchmarks"))

import engines
import exports
import feeds
import numpy as np
from engines import Worker, print_row

from xtir.dialects.support.errors import XtirError
from xtir.dialects.support.target import thread_count

MODELS = {
    "piper": feeds.piper,
    "kokoro": feeds.kokoro,
    "kokoro_no_phase": feeds.kokoro,
    "detr": feeds.detr,
    "wav2vec2": feeds.wav2vec2,
    "whisper_decoder": feeds.whisper_decoder,
    "lstm_tagger": feeds.lstm_tagger,
    "detector": feeds.detector,
    "minilm_optimized": feeds.minilm,
    "minilm_4bit": feeds.minilm,
}
"""The inputs of each function of exports.py."""
TOLERANCE = 1e-3
"""The relative error allowed, in the 2-norm of each output of floats."""
LOOSER = {"kokoro_no_phase": 2e-2, "kokoro": 1e30}
"""Kokoro takes sines of angles that grow with the speech, until float32 has them to 0.01. Then it takes the
phase of bins that hold only rounding errors. With that step, ONNX Runtime's own result changes by half when
an input changes in its last digit, so only the length can be compared, and that the samples are finite."""
SLOWEST = 0.7
ROUNDS = 3
ROUND_SECONDS = 0.25

_loaded = {}
"""In a worker: its model, as a function of the inputs."""


def load_xtir(path):
    """In a worker. Gives the message of a refusal, or else None."""
    import xtir
    from xtir.relax.frontend.onnx import from_onnx

    try:
        model = xtir.compile(from_onnx(path))["main"]
    except XtirError as error:
        return str(error)
    _loaded["model"] = lambda feed: model(**feed)
    return None


def load_onnxruntime(path):
    import onnxruntime

    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = int(os.environ["BENCH_THREADS"])
    options.log_severity_level = 3
    session = onnxruntime.InferenceSession(path, options, ["CPUExecutionProvider"])
    _loaded["model"] = partial(session.run, None)


def run(feed):
    """In a worker: the outputs. The same call is then the one to be timed."""
    call = partial(_loaded["model"], feed)
    engines.hold(call)
    outputs = call()
    if not isinstance(outputs, list | tuple):
        outputs = [outputs]
    return [np.array(output) for output in outputs]


def error_of(got, want):
    """Infinite if the shapes, the types or any integers differ."""
    if got.shape != want.shape or got.dtype != want.dtype:
        print(f"  got {got.dtype}{got.shape} for {want.dtype}{want.shape}")
        return np.inf
    if np.array_equal(got, want):
        return 0.0
    if want.dtype.kind != "f":
        return np.inf
    return np.linalg.norm(got - want) / np.linalg.norm(want)


def check(name, path, own, peer, is_timed):
    """Prints a row for each size, and gives what is wrong."""
    start = time.perf_counter()
    refusal = own.ask(load_xtir, path)
    compile_seconds = time.perf_counter() - start
    if refusal:
        return [f"{name} is refused: {refusal}"]
    peer.ask(load_onnxruntime, path)

    failures = []
    for feed in MODELS[name](np.random.default_rng(0)):
        label = f"{name} {'x'.join(map(str, next(iter(feed.values())).shape))}"
        tolerance = LOOSER.get(name, TOLERANCE)
        pairs = zip(own.ask(run, feed), peer.ask(run, feed), strict=True)
        error = np.max([error_of(got, want) for got, want in pairs])
        if not error <= tolerance:
            failures.append(f"the results of {label} differ")
        cells = [f"{error:.1e}", f"{compile_seconds:.1f}"]
        if is_timed:
            rounds = [
                [each.ask(engines.measure, ROUND_SECONDS) for each in (own, peer)] for _ in range(ROUNDS)
            ]
            own_seconds, peer_seconds = np.min(rounds, 0)
            ratio = peer_seconds / own_seconds
            cells += [f"{figure:.2f}" for figure in (own_seconds * 1e3, peer_seconds * 1e3, ratio)]
            if ratio < SLOWEST:
                failures.append(f"{label} runs at {ratio:.2f} times ONNX Runtime's speed")
        print_row(label, *cells)
    return failures


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--only", action="append", choices=MODELS, metavar="NAME", help=", ".join(MODELS))
    parser.add_argument("--no-timing", action="store_true", help="check results alone, and use the cache")
    parser.add_argument("--threads", type=int, default=thread_count())
    parser.add_argument("--folder", type=Path, default=ROOT / "build/models", help="where models are kept")
    options = parser.parse_args()
    options.folder.mkdir(parents=True, exist_ok=True)
    paths = {name: exports.fetch(name, options.folder) for name in options.only or MODELS}

    heads = ["error", "compile s"]
    if not options.no_timing:
        heads += ["xtir ms", "peer ms", "peer/xtir"]
        os.environ["XTIR_CACHE_DIR"] = ""
    print_row(f"threads: {options.threads}", *heads)
    failures = []
    for name, path in paths.items():
        workers = [Worker(engine, options.threads, "default") for engine in ("xtir", "onnxruntime")]
        try:
            for worker in workers:
                worker.ready.result()
            failures += check(name, path, *workers, not options.no_timing)
        except Exception as error:  # one model's failure must not cost the others' figures
            failures.append(f"{name}: {error.__cause__ or repr(error)}")
        finally:
            for worker in workers:
                worker.close()
    for failure in failures:
        print(f"FAILED: {failure}", file=sys.stderr)
    return bool(failures)


if __name__ == "__main__":
    sys.exit(main())
