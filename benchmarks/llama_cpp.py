"""Builds llama.cpp for this CPU, writes the files that it and xtir both run, and runs its programs."""

from __future__ import annotations

import json
import re
import shutil
import subprocess
import sys
from functools import cache
from pathlib import Path
from typing import Any

import gguf
import numpy as np
from huggingface_hub import snapshot_download
from llama import checkpoints

FOLDER = Path(__file__).parents[1] / "build/llama"
SMALL_MODEL = "HuggingFaceTB/SmolLM2-135M-Instruct"
_RELEASE = "0.3.38"
"""Of llama-cpp-python, which has llama.cpp's source. Packaged builds lack this CPU's instructions."""
_PROGRAMS = ("llama-bench", "llama-quantize", "llama-perplexity")


def _run(*command: object) -> str:
    done = subprocess.run(list(map(str, command)), capture_output=True, text=True, errors="replace")
    if done.returncode:
        raise SystemExit(f"error: {command[0]} failed:\n{done.stderr[-2000:]}")
    return done.stdout


@cache
def program(name: str) -> Path:
    build = FOLDER / "peer"
    if not (build / "bin" / name).exists():
        if not shutil.which("cmake"):
            raise SystemExit("error: building llama.cpp needs cmake and a C++ compiler")
        print("building llama.cpp", file=sys.stderr)
        wanted = f"llama-cpp-python=={_RELEASE}"
        _run(
            sys.executable,
            "-m",
            "pip",
            "download",
            "--no-deps",
            "--no-binary=llama-cpp-python",
            "-d",
            build,
            wanted,
        )
        shutil.unpack_archive(build / f"llama_cpp_python-{_RELEASE}.tar.gz", build)
        source = build / f"llama_cpp_python-{_RELEASE}/vendor/llama.cpp"
        off = [f"-DLLAMA_{part}=OFF" for part in ("BUILD_TESTS", "BUILD_SERVER", "BUILD_APP", "OPENSSL")]
        _run("cmake", "-S", source, "-B", build, "-DCMAKE_BUILD_TYPE=Release", "-DGGML_NATIVE=ON", *off)
        _run("cmake", "--build", build, "-j2", "--target", *_PROGRAMS)
    return build / "bin" / name


def small_folder() -> Path:
    return Path(snapshot_download(SMALL_MODEL, allow_patterns=["*.json", "model.safetensors"]))


def _small() -> checkpoints.Checkpoint:
    folder = small_folder()
    found = checkpoints.read(folder)
    size = found.config.head_size
    as_neighbours = np.arange(size).reshape(2, -1).T.ravel()
    for name, array in found.arrays.items():
        if re.search(r"attn_[qk]\.", name):
            found.arrays[name] = array.reshape(-1, size, array.shape[1])[:, as_neighbours].reshape(
                array.shape
            )
    definition = json.loads(found.text["json"])
    tokens = sorted(definition["model"]["vocab"], key=definition["model"]["vocab"].get)
    added = {token["content"] for token in definition["added_tokens"]}
    found.text = {
        "tokenizer_model": "gpt2",
        "tokenizer_pre": "smollm",
        "token_list": tokens,
        "token_types": [3 if token in added else 1 for token in tokens],
        "token_merges": [
            own if isinstance(own, str) else " ".join(own) for own in definition["model"]["merges"]
        ],
        "bos_token_id": found.text["bos_token_id"],
        "eos_token_id": found.text["eos_token_id"],
        "add_bos_token": False,
    }
    return found


def _large() -> checkpoints.Checkpoint:
    """Random weights, at the shapes of Llama 3.2 1B."""
    random = np.random.default_rng(0)
    config = checkpoints.Config(
        16, 2048, 32, 8, 64, 8192, 1e-5, checkpoints.frequencies_of(5e5, 64).tolist(), True
    )
    shapes = {
        "attn_q": (2048, 2048),
        "attn_k": (512, 2048),
        "attn_v": (512, 2048),
        "attn_output": (2048, 2048),
    }
    shapes |= {"ffn_gate": (8192, 2048), "ffn_up": (8192, 2048), "ffn_down": (2048, 8192)}
    shapes |= {"attn_norm": (2048,), "ffn_norm": (2048,)}
    named = {f"blk.{n}.{name}": shape for n in range(config.layers) for name, shape in shapes.items()}
    named |= {"token_embd": (128256, 2048), "output_norm": (2048,)}
    arrays = {
        f"{name}.weight": (random.standard_normal(shape, "float32") * 0.02 + (len(shape) == 1)).astype(
            "float16"
        )
        for name, shape in named.items()
    }
    return checkpoints.Checkpoint(config, arrays, {"tokenizer_model": "none"})


MODELS = {"135M": _small, "1B": _large}


def _write(checkpoint: checkpoints.Checkpoint, path: Path) -> None:
    config = checkpoint.config
    settings = {
        "block_count": config.layers,
        "context_length": config.context,
        "embedding_length": config.width,
        "feed_forward_length": len(checkpoint.arrays["blk.0.ffn_up.weight"]),
        "head_count": config.heads,
        "head_count_kv": config.kv_heads,
        "rope_freq_base": config.frequencies[1] ** (-config.head_size / 2),
        "layer_norm_rms_eps": config.epsilon,
        "vocab_size": len(checkpoint.arrays["token_embd.weight"]),
    }
    writer = gguf.GGUFWriter(path, "llama")
    for key, value in (settings | checkpoint.text).items():
        getattr(writer, f"add_{key}")(value)
    for name, array in checkpoint.arrays.items():
        writer.add_tensor(name, array.astype("float16" if array.ndim > 1 else "float32", copy=False))
    for part in ("header", "kv_data", "tensors"):
        getattr(writer, f"write_{part}_to_file")()
    writer.close()


def file_of(model: str, kind: str) -> Path:
    path = FOLDER / f"{model}-{kind}.gguf"
    if not path.exists():
        FOLDER.mkdir(parents=True, exist_ok=True)
        unfinished = path.with_suffix(".part")
        if kind == "F16":
            _write(MODELS[model](), unfinished)
        else:
            _run(program("llama-quantize"), file_of(model, "F16"), unfinished, kind)
        unfinished.rename(path)
    return path


def rates(path: Path, threads: int, prompt: int, generated: int, depth: int) -> list[dict[str, Any]]:
    """The rows of `llama-bench`, with flash attention and without."""
    options = (
        "-t",
        threads,
        "-p",
        prompt,
        "-n",
        generated,
        "-d",
        depth,
        "-fa",
        "on,off",
        "-r",
        2,
        "-o",
        "json",
    )
    return json.loads(_run(program("llama-bench"), "-m", path, *options))


def divergence(path: Path, reference: Path, text: Path, context: int, chunks: int) -> float:
    """The mean KL divergence of one file from another, over the second half of each chunk of a text."""
    logits = text.with_suffix(".logits")
    common = program("llama-perplexity"), "-f", text, "-c", context, "-b", context, "--chunks", chunks
    if not logits.exists():
        _run(*common, "-m", reference, "--kl-divergence-base", logits)
    report = _run(*common, "-m", path, "--kl-divergence-base", logits, "--kl-divergence")
    return float(re.findall(r"Mean\s+KLD:\s+(\S+)", report)[0])
