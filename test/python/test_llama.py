"""examples/llama gives the right logits on every target, and says what is wrong with a model."""

import os
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
from huggingface_hub import snapshot_download
from huggingface_hub.errors import LocalEntryNotFoundError
from llama import Llama, LlamaError
from llama.tokenizer import Tokenizer
from llama_files import CONTEXT, HALVES, VOCABULARY, assert_follows, write_folder, write_gguf
from support import slow

ROUNDED = 0.03
"""What activations of 8 bits may cost."""
WITH_PATH = {"PYTHONPATH": os.pathsep.join(sys.path)}


def test_a_quantized_model_is_compiled_once_and_follows_its_file(tmp_path, monkeypatch):
    monkeypatch.setenv("XTIR_CACHE_DIR", str(tmp_path / "cache"))
    path = tmp_path / "model.gguf"
    weights = write_gguf(path, ["Q4_K"])
    assert_follows(Llama.load(path), weights, ROUNDED)
    (entry,) = (tmp_path / "cache").rglob("*.xtir")
    written = entry.stat().st_mtime_ns
    model = Llama.load(path)
    assert_follows(model, weights, ROUNDED)
    assert entry.stat().st_mtime_ns == written and str(entry) in Path("/proc/self/maps").read_text()
    assert (
        sum({c.ctypes.data: c.nbytes for c in model.executable.binary.constants}.values())
        < 1.06 * path.stat().st_size
    )

    for ids, message in [
        ([], "one or more integers"),
        ([1.5], "integers"),
        ([VOCABULARY], "go from 0 to 299"),
    ]:
        with pytest.raises(LlamaError, match=message):
            model.feed(ids)
    with pytest.raises(LlamaError, match="the context is full: it has 151 of 200 tokens"):
        model.feed([1] * 50)
    assert np.isfinite(model.feed([1] * (CONTEXT - 151))).all()

    path.write_bytes(path.read_bytes()[:-100])
    with pytest.raises(LlamaError, match="damaged, cut short"):
        Llama.load(path)


def test_a_folder_of_floats(tmp_path):
    weights = write_folder(tmp_path, model_type="mistral", sliding_window=40)
    assert_follows(Llama.load(tmp_path), weights, 1e-5, pairs_neighbours=False, window=40)


@slow
@pytest.mark.parametrize(("kinds", "tolerance"), [(["F16"], 1e-5), (list(HALVES), ROUNDED)])
@pytest.mark.parametrize("target", ["llvm", "llvm -mcpu=x86-64-v2 -num-cores=5"])
def test_each_format(tmp_path, kinds, tolerance, target):
    weights = write_gguf(tmp_path / "model.gguf", kinds)
    assert_follows(Llama.load(tmp_path / "model.gguf", target=target), weights, tolerance)


@slow
@pytest.mark.parametrize(("kinds", "tolerance"), [(["F16"], 1e-5), (list(HALVES), ROUNDED)])
def test_on_the_gpu_executor(tmp_path, kinds, tolerance):
    weights = write_gguf(tmp_path / "model.gguf", kinds)
    model = Llama.load(tmp_path / "model.gguf", target="cuda", emulate=True)
    assert_follows(model, weights, tolerance, ends=(5, 6))


@slow
@pytest.mark.parametrize(("kinds", "tolerance"), [(["F16"], 1e-5), (list(HALVES), ROUNDED)])
def test_on_two_ranks(tmp_path, kinds, tolerance):
    np.savez(tmp_path / "weights.npz", **write_gguf(tmp_path / "model.gguf", kinds))
    program = f"""
import llama, llama_files, numpy
model = llama.Llama.load("model.gguf", sharded=True)
assert model.caches[0].shape[1] == llama_files.KV_HEADS // 2
llama_files.assert_follows(model, dict(numpy.load("weights.npz")), {tolerance})
"""
    command = [
        Path(sys.executable).with_name("mpiexec"),
        "-n",
        "2",
        sys.executable,
        "-m",
        "mpi4py",
        "-c",
        program,
    ]
    done = subprocess.run(command, cwd=tmp_path, env=os.environ | WITH_PATH, capture_output=True, timeout=400)
    assert done.returncode == 0, done.stderr.decode()


def with_tensor(name, kind, shape):
    dtype = "float32" if kind == "F32" else "uint8"
    return {"change": lambda tensors: tensors.update({name: (kind, np.zeros(shape, dtype), None)})}


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"architecture": "mamba"}, "the architecture 'mamba' is not supported; these are: llama"),
        (
            with_tensor("blk.0.ffn_up.weight", "Q2_K", (512, 84)),
            "blk.0.ffn_up.weight, 'Q2_K' is not supported",
        ),
        (with_tensor("blk.0.attn_k.weight", "F32", (3, 256)), r"attn_k.weight has the shape \(3, 256\)"),
        (with_tensor("blk.0.attn_q_norm.weight", "F32", (64,)), "has the tensor blk.0.attn_q_norm.weight"),
        (
            {"change": lambda tensors: tensors.pop("output_norm.weight")},
            "lacks the tensor output_norm.weight",
        ),
    ],
)
def test_a_model_of_another_kind_is_refused(tmp_path, options, message):
    write_gguf(tmp_path / "model.gguf", ["Q8_0"], layers=1, **options)
    with pytest.raises(LlamaError, match=f"cannot load .*model.gguf: .*{message}"):
        Llama.load(tmp_path / "model.gguf")


def test_a_damaged_model_is_refused(tmp_path):
    write_gguf(tmp_path / "whole.gguf", ["Q8_0"], layers=1)
    write_folder(tmp_path)
    for path, whole in [("cut.gguf", "whole.gguf"), ("model.safetensors", "model.safetensors")]:
        data = (tmp_path / whole).read_bytes()
        for damaged in (b"", data[:3], data[:40], data[:900], data[:-1000], b"<html>" * 99):
            (tmp_path / path).write_bytes(damaged)
            with pytest.raises(LlamaError, match="damaged, cut short, or no model"):
                Llama.load(tmp_path / path if path.endswith("gguf") else tmp_path)
    with pytest.raises(LlamaError, match="No such file"):
        Llama.load(tmp_path / "missing.gguf")


def test_pieces_are_joined_by_their_scores():
    tokens = ["<s>", "▁", "a", "b", "c", "ab", "bc", "▁a", *(f"<0x{byte:02X}>" for byte in range(256))]
    text = {
        "model": "llama",
        "tokens": tokens,
        "scores": [0] * 5 + [-2, -1, -3] + [0] * 256,
        "token_type": [3],
    }
    tokenizer = Tokenizer(text | {"bos_token_id": 0})
    ids = tokenizer.prompt([{"role": "user", "content": "abc ab!"}])
    assert [tokens[n] for n in ids] == ["<s>", "▁a", "bc", "▁", "ab", "<0x21>"]


@slow
def test_chat():
    try:
        folder = snapshot_download(
            "HuggingFaceTB/SmolLM2-135M-Instruct", allow_patterns=["*.json", "model.safetensors"]
        )
    except LocalEntryNotFoundError:
        pytest.skip("the Hugging Face hub cannot be reached, and its cache lacks SmolLM2")
    done = subprocess.run(
        [sys.executable, "-m", "llama", folder, "--max-tokens=30"],
        input="What is the capital of France?\nAnd of Italy?\n",
        env=os.environ | WITH_PATH,
        capture_output=True,
        text=True,
    )
    assert "Paris" in done.stdout and "Rome" in done.stdout and done.stderr.count("tokens/s]") == 2, (
        done.stderr
    )
