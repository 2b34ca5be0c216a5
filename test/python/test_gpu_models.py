"""Relax operators and whole models on a GPU."""

import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
from gpu_support import ON_HARDWARE, TARGET, build, close, compile_gpu
from relax_cases import CASES, arrays, function
from support import optional_module, sample
from test_models import benchmark_models, download  # noqa: F401
from test_relax_operators import assert_close

import xtir
from xtir.relax.frontend.onnx import from_onnx
from xtir.script import from_source


@pytest.mark.parametrize("name", sample(CASES, 33))
def test_operator(name):
    specs, body, _ = CASES[name]
    func, operands = function(body, specs), list(arrays(specs))
    assert_close(compile_gpu(func)(*operands), xtir.execute(func, *operands))


def test_minilm_matches_the_cpu(benchmark_models):
    path = download("Xenova/all-MiniLM-L6-v2", "onnx/model.onnx")
    feed = benchmark_models.inputs_of(path, {"batch_size": 1, "sequence_length": 4})
    mod = from_onnx(path, {name: array.shape for name, array in feed.items()})
    assert close(compile_gpu(mod)(**feed), xtir.compile(mod)(**feed))


MIXED = """
@I.ir_module
class Module:
    I.module_global_infos({"vdevice": [I.vdevice("llvm"), I.vdevice("cuda")]})

    @R.function
    def main(x: R.Tensor(("n", 8), "float32", "llvm"), w: R.Tensor((8, 8), "float32", "cuda")):
        y = R.matmul(R.to_vdevice(R.exp(x), "cuda"), w)
        z = R.cumsum(R.to_vdevice(y, "llvm"), 0)
        return z, R.nn.relu(R.to_vdevice(z, "cuda") - y)
"""


@pytest.mark.parametrize("target", ["llvm", TARGET])
def test_tensors_move_between_the_cpu_and_the_gpu(target):
    random, executable = np.random.default_rng(0), compile_gpu(from_source(MIXED), target)
    x, w = (random.random(shape, "float32") for shape in ((5, 8), (8, 8)))
    z = (y := np.exp(x) @ w).cumsum(0)
    assert len(executable.kernels) == len(executable.binary.device.on_cpu) == 2
    for given in (w, xtir.runtime.tensor(w, executable.device)):
        found = executable(x, given)
        assert close(found[0], z) and close(found[1], z - y)
        assert isinstance(found[0], np.ndarray) and isinstance(found[1], np.ndarray) == (given is w)


def test_the_command_runs_and_checks_a_kernel(tmp_path):
    (source := tmp_path / "f.py").write_text(build("softmax(9, 300)").script())
    command = [
        sys.executable,
        "-c",
        "import sys; from xtir.tools.cli import main; sys.exit(main())",
        "run",
        source,
    ]
    options = ["--target", TARGET, "--schedule", "default", "--check", *["--emulate"] * (not ON_HARDWARE)]
    done = subprocess.run([*command, *options], capture_output=True, text=True, cwd=Path(tmp_path))
    assert done.returncode == 0 and "check    passed" in done.stdout, done.stderr


@pytest.mark.skipif(not ON_HARDWARE, reason="it needs a GPU")
def test_beside_pytorch():
    torch = optional_module("torch")
    double = compile_gpu(function(lambda x: x + x, ["f m n"]))
    x = torch.arange(12.0, device="cuda").reshape(3, 4)
    with torch.cuda.stream(torch.cuda.Stream()):
        found = torch.from_dlpack(double(x * 2))
        assert found.is_cuda and torch.equal(found, x * 4)
