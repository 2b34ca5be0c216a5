"""Times examples/llama beside llama.cpp on the same files, and compares their errors."""

from __future__ import annotations

import argparse
import json
import os
import re
import statistics
import subprocess
import sys
import tempfile
import time
from pathlib import Path
from typing import Any

_KINDS = ("F16", "Q8_0", "Q4_0", "Q4_K_M")
_PROMPT = 512
_GENERATED = {"135M": 128, "1B": 16}
_DEPTH = 4000
_CHUNKS = 4
_BEYOND_CACHES = 1 << 30
_TOLERANCE = 1e-3


def _best_rate(model: Any, depth: int, calls: list[list[int]]) -> float:
    """Of as many runs as llama.cpp gets."""
    seconds = []
    for _ in range(4):
        model.length = depth
        start = time.perf_counter()
        for ids in calls:
            model.feed(ids)
        seconds.append(time.perf_counter() - start)
    return sum(map(len, calls)) / min(seconds)


def measure(path: str, prompt: int, generated: int, depth: int) -> dict[str, float]:
    """In a new process. Memory is in MB, and the compiler's is that of its own process."""
    import resource

    start = time.perf_counter()
    from llama import Llama

    model = Llama.load(path)
    found = {"load": time.perf_counter() - start}
    ids = [number * 7919 % 30000 for number in range(_DEPTH)]
    tokens = [[number] for number in ids[:generated]]
    if prompt:
        found["prompt"] = _best_rate(model, 0, [ids[:prompt]])
    if generated:
        found["generation"] = _best_rate(model, 0, tokens)
    if depth:
        model.reset()
        model.feed(ids[:depth])
        found["deep"] = _best_rate(model, depth, tokens)
    # Unlike `ru_maxrss`, this does not start from the parent's.
    found["memory"] = int(re.findall(r"VmHWM:\s+(\d+)", Path("/proc/self/status").read_text())[0]) * 1.024e-3
    found["compiler"] = resource.getrusage(resource.RUSAGE_CHILDREN).ru_maxrss * 1.024e-3
    found["cache"] = sum(own.nbytes for own in model.caches) * max(model.length, prompt) / model.context / 1e6
    return found


def _own(path: Path, threads: int, prompt: int = 0, generated: int = 0, depth: int = 0) -> dict[str, float]:
    call = f"measure({str(path)!r}, {prompt}, {generated}, {depth})"
    code = f"import json; from language_models import measure; print(json.dumps({call}))"
    environment = os.environ | {"XTIR_NUM_THREADS": str(threads)}
    output = subprocess.check_output([sys.executable, "-c", code], env=environment, cwd=Path(__file__).parent)
    return json.loads(output)


def _peer(path: Path, threads: int, prompt: int, generated: int, depth: int) -> dict[str, float]:
    """With flash attention or without, whichever is faster."""
    import llama_cpp

    rows = llama_cpp.rates(path, threads, prompt, generated, 0)
    if depth:
        rows += llama_cpp.rates(path, threads, 0, generated, depth)
    found: dict[str, float] = {}
    for row in rows:
        key = "prompt" if row["n_prompt"] else "deep" if row["n_depth"] else "generation"
        found[key] = max(found.get(key, 0), *row["samples_ts"])
    return found


def _bandwidth(threads: int) -> float:
    """In a new process, as a process measures it only once."""
    code = f"import xtir.tools.ceilings as c; print(c.bandwidth(c.Target('llvm'), {_BEYOND_CACHES}))"
    environment = os.environ | {"XTIR_NUM_THREADS": str(threads)}
    return float(subprocess.check_output([sys.executable, "-c", code], env=environment))


def report_speed(model: str, kinds: list[str], threads: int, depth: int, rounds: int) -> None:
    """The memory's speed changes from minute to minute, so the engines take turns at generation."""
    import llama_cpp

    ratios: dict[str, list[float]] = {}
    for kind in kinds:
        path = llama_cpp.file_of(model, kind)
        size = path.stat().st_size
        first = _own(path, threads)
        os.sync()
        own, peer = (engine(path, threads, _PROMPT, _GENERATED[model], depth) for engine in (_own, _peer))
        ceiling = _bandwidth(threads)
        for _ in range(rounds - 1):
            for engine, best in ((_own, own), (_peer, peer)):
                rate = engine(path, threads, 0, _GENERATED[model], 0)["generation"]
                best["generation"] = max(best["generation"], rate)
            ceiling = max(ceiling, _bandwidth(threads))
        cells = []
        for key, rate in peer.items():
            ratios.setdefault(key, []).append(own[key] / rate)
            cells.append(f"{key} {own[key]:.1f} / {rate:.1f} = {own[key] / rate:.2f}")
        streamed = own["generation"] * size
        print(f"{model} {kind}, tokens a second, xtir / llama.cpp:", "; ".join(cells))
        print(
            f"    {streamed / 1e9:.0f} GB/s, {streamed / ceiling:.0%} of the bandwidth;",
            f"loads {first['load']:.1f} s, then {own['load']:.2f} s; file {size / 1e6:.0f} MB,",
            f"memory {own['memory']:.0f} with a cache of {own['cache']:.0f},",
            f"compiler {first['compiler']:.0f}",
            flush=True,
        )
    for key, found in ratios.items():
        mean = statistics.geometric_mean(found)
        print(f"{model} {key}: geometric mean {mean:.2f}, minimum {min(found):.2f}")


def report_errors(kinds: list[str], scratch: Path) -> bool:
    """Print them, and return whether F16 gives transformers' logits."""
    from pydoc_data.topics import topics

    import llama_cpp
    import numpy as np
    import torch
    import transformers
    from llama import Llama

    text = scratch / "text"
    text.write_text("".join(topics[name] for name in ("execmodel", "objects", "exceptions", "types")))
    folder = llama_cpp.small_folder()
    ids = transformers.AutoTokenizer.from_pretrained(folder)(text.read_text()).input_ids
    chunks = np.reshape(ids[: _CHUNKS * _PROMPT], (_CHUNKS, _PROMPT))
    half = _PROMPT // 2

    def logits_of(kind: str) -> torch.Tensor:
        model = Llama.load(llama_cpp.file_of("135M", kind))
        found = []
        for chunk in chunks:
            model.reset()
            found += map(model.feed, np.split(chunk[:-1], range(half + 1, _PROMPT - 1)))
        return torch.from_numpy(np.stack(found))

    exact = logits_of("F16")
    network = transformers.AutoModelForCausalLM.from_pretrained(folder, dtype=torch.float32)
    with torch.no_grad():
        wanted = torch.cat([network(torch.from_numpy(chunk[None])).logits[0, half:-1] for chunk in chunks])
    error = float((exact - wanted).abs().max())
    print(f"F16: its logits differ from those of transformers by at most {error:.1e}")
    for kind in (kind for kind in kinds if kind != "F16"):
        pair = logits_of(kind).log_softmax(-1), exact.log_softmax(-1)
        own = float(torch.nn.functional.kl_div(*pair, reduction="batchmean", log_target=True))
        files = (llama_cpp.file_of("135M", name) for name in (kind, "F16"))
        peer = llama_cpp.divergence(*files, text, _PROMPT, _CHUNKS)
        print(f"{kind}: KL divergence from F16, xtir / llama.cpp: {own:.5f} / {peer:.5f} = {own / peer:.2f}")
    return error <= _TOLERANCE


def main() -> int:
    from xtir.dialects.support.target import thread_count

    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--models", nargs="*", choices=list(_GENERATED), default=list(_GENERATED))
    parser.add_argument("--files", nargs="+", default=_KINDS, help="default: %(default)s")
    parser.add_argument("--threads", type=int, default=thread_count(), help="default: the CPUs available")
    parser.add_argument("--rounds", type=int, default=4)
    parser.add_argument("--no-errors", action="store_true", help="measure only speed")
    args = parser.parse_args()
    with tempfile.TemporaryDirectory() as scratch:
        os.environ["XTIR_CACHE_DIR"] = scratch
        for model in args.models:
            report_speed(model, args.files, args.threads, _DEPTH if model == "135M" else 0, args.rounds)
        return not (args.no_errors or report_errors(args.files, Path(scratch)))


if __name__ == "__main__":
    sys.exit(main())
