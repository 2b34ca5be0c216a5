"""Compiles whole ONNX models, once each, and compares their results and speed with ONNX Runtime's at three sizes."""

import argparse
import os
import sys
import time
from pathlib import Path

ROOT = Path(__file__).parents[2]
sys.path.append(str(ROOT / "benchmarks"))

import exports
import feeds
import numpy as np
import onnx
import onnx_engines
from engines import print_row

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


def check(name, path, own, peer, is_timed):
    """Prints a row for each size, and gives what is wrong."""
    start = time.perf_counter()
    own.ask(onnx_engines.load, "xtir", path)
    compile_seconds = time.perf_counter() - start
    peer.ask(onnx_engines.load, "onnxruntime", path)

    failures = []
    order = [info.name for info in onnx.load(path).graph.input]
    for feed in MODELS[name](np.random.default_rng(0)):
        label = f"{name} {'x'.join(map(str, next(iter(feed.values())).shape))}"
        feed = {key: feed[key] for key in order}
        error = onnx_engines.error_of(own.ask(onnx_engines.run, feed), peer.ask(onnx_engines.run, feed))
        if not error <= LOOSER.get(name, TOLERANCE):
            failures.append(f"the results of {label} differ")
        cells = [f"{error:.1e}", f"{compile_seconds:.1f}"]
        if is_timed:
            own_seconds, peer_seconds = onnx_engines.best_seconds([own, peer], ROUNDS, ROUND_SECONDS)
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
    parser.add_argument("--folder", type=Path, default=exports.FOLDER, help="where models are kept")
    options = parser.parse_args()
    paths = {name: exports.fetch(name, options.folder) for name in options.only or MODELS}

    heads = ["error", "compile s"]
    if not options.no_timing:
        heads += ["xtir ms", "peer ms", "peer/xtir"]
        os.environ["XTIR_CACHE_DIR"] = ""
    print_row(f"threads: {options.threads}", *heads)
    failures = []
    for name, path in paths.items():
        try:
            with onnx_engines.started(["xtir", "onnxruntime"], options.threads) as workers:
                failures += check(name, path, *workers, not options.no_timing)
        except Exception as error:  # one model's failure must not cost the others' figures
            failures.append(f"{name}: {error.__cause__ or repr(error)}")
    for failure in failures:
        print(f"FAILED: {failure}", file=sys.stderr)
    return bool(failures)


if __name__ == "__main__":
    sys.exit(main())
