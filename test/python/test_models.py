"""Whole models. Those with real weights come from the Hugging Face hub."""

import runpy
import shutil
import subprocess
import sys
from pathlib import Path

import numpy as np
import onnxruntime
import pytest
from huggingface_hub import hf_hub_download
from huggingface_hub.errors import LocalEntryNotFoundError
from support import EVERYTHING, sample, slow
from tokenizers import Tokenizer

import xtir
from xtir.relax.frontend.onnx import from_onnx

ROOT = Path(__file__).parents[2]


def download(repository, file):
    try:
        return hf_hub_download(repository, file)
    except LocalEntryNotFoundError:
        pytest.skip(f"the Hugging Face hub cannot be reached, and its cache lacks {repository}")


def assert_matches_onnxruntime(path, feeds):
    session = onnxruntime.InferenceSession(path)
    compiled = xtir.compile(from_onnx(path))
    for feed in feeds:
        expected = session.run(None, feed)[0]
        assert np.linalg.norm(compiled(**feed) - expected) <= 1e-4 * np.linalg.norm(expected)


@pytest.fixture
def benchmark_models(monkeypatch):
    monkeypatch.syspath_prepend(ROOT / "benchmarks")
    return __import__("models")


def test_minilm_is_compiled_once_for_all_shapes(benchmark_models, tmp_path, monkeypatch):
    monkeypatch.setenv("XTIR_CACHE_DIR", str(tmp_path))
    path = download("Xenova/all-MiniLM-L6-v2", "onnx/model.onnx")
    sizes = [
        {"batch_size": b, "sequence_length": n} for b, n in ((1, 128), (3, 7), (8, 65), (1, 1), (1, 512))
    ]
    assert_matches_onnxruntime(path, [benchmark_models.inputs_of(path, each) for each in sizes])
    lines = subprocess.check_output([sys.executable, ROOT / "examples/minilm.py"], text=True).splitlines()
    same, related, unrelated = (float(line.split()[0]) for line in lines)
    assert same == 1 and related > unrelated + 0.2


@pytest.mark.parametrize("name", sample(["mobilenet_v2", "resnet50"], 1))
def test_convolutional_networks(name, benchmark_models, tmp_path):
    path = benchmark_models.Model(name, name).fetch(tmp_path)
    assert_matches_onnxruntime(path, [benchmark_models.inputs_of(path, {})])


@slow
def test_distilgpt2_generates_what_numpy_does():
    download("distilbert/distilgpt2", "model.safetensors")
    assert "the same tokens" in subprocess.check_output(
        [sys.executable, ROOT / "examples/distilgpt2.py"], text=True
    )


def test_a_small_gpt_never_copies_its_cache():
    example, random = runpy.run_path(str(ROOT / "examples/distilgpt2.py")), np.random.default_rng(0)
    shapes = {"wte.weight": (50, 8), "wpe.weight": (12, 8)}
    parts = {
        "ln_1": (8,),
        "ln_2": (8,),
        "attn.c_attn": (8, 24),
        "attn.c_proj": (8, 8),
        "mlp.c_fc": (8, 32),
        "mlp.c_proj": (32, 8),
    }
    for name, shape in {
        "ln_f": (8,),
        **{f"h.{n}.{part}": s for n in (0, 1) for part, s in parts.items()},
    }.items():
        shapes |= {f"{name}.weight": shape, f"{name}.bias": shape[-1:]}
    weights = {name: random.standard_normal(shape, "float32") for name, shape in shapes.items()}
    mod, cache, tokens = (
        example["build"](weights, 2),
        np.zeros(example["cache_shape"](weights, 2), "float32"),
        random.integers(0, 50, 13),
    )
    assert "plan.copy" not in repr(xtir.relax.transform.LowerRelax()(mod))
    model = xtir.compile(mod)
    for start, stop in ((0, 4), (4, 5), (5, 11), (11, 12)):
        logits, _ = model["decode" if stop - start == 1 else "prefill"](tokens[start:stop], start, cache)
        np.testing.assert_allclose(logits, example["reference_logits"](weights, tokens[:stop], 2), 1e-3, 1e-3)
    with pytest.raises(xtir.BoundsError, match="index 12 is out of bounds"):
        model["decode"](tokens[12:], 12, cache)


def test_minilm_from_c(tmp_path):
    if not (shutil.which("cc") and shutil.which("make")):
        pytest.skip("there is no C compiler to build a library with")
    repository = "Xenova/all-MiniLM-L6-v2"
    session = onnxruntime.InferenceSession(download(repository, "onnx/model.onnx"))
    tokenizer = Tokenizer.from_file(download(repository, "tokenizer.json")).compile()
    download(repository, "vocab.txt")
    for name in ("Makefile", "embed.c"):
        shutil.copy(ROOT / "examples/c" / name, tmp_path)
    tools = [f"PYTHON={sys.executable}", f"XTIR={Path(sys.executable).with_name('xtir')}"]
    flags = ["CFLAGS=-std=c99 -Wall -Werror", *([] if EVERYTHING else ["XTIR_FLAGS=--cpus=native"])]
    subprocess.run(["make", "-s", *tools, *flags], cwd=tmp_path, check=True)

    sentence = "XTIR's kernels, fused 3x: no Python needed!"
    line = subprocess.check_output(
        ["./embed", "vocab.txt", sentence], cwd=tmp_path, env={"PATH": ""}, text=True
    )
    ids = np.array([[id for id in tokenizer.encode_batch([sentence])[0].ids if id]])
    feed = {"input_ids": ids, "attention_mask": np.ones_like(ids), "token_type_ids": np.zeros_like(ids)}
    total = session.run(None, feed)[0][0].sum(0)
    found = line[line.index("[") + 1 :].split()[:3]
    np.testing.assert_allclose(np.array(found, float), total[:3] / np.linalg.norm(total), atol=2e-5)
