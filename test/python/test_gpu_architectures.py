"""Each architecture gets code that it can run, and `cuda` takes that of the device."""

import re
import subprocess
import sys
from pathlib import Path

import cuda_driver
import numpy as np
import pytest
from gpu_support import ON_HARDWARE, assert_assembles, assert_right, build, needs_executor
from support import sample
from test_gpu_launcher import driver  # noqa: F401
from test_gpu_rules import LARGE

import xtir
from xtir.backends.cuda import ptx
from xtir.backends.runtime import artifact
from xtir.dialects.support import gpus
from xtir.s_tir import dlight as dl
from xtir.s_tir.meta_schedule import extract_tasks
from xtir.target import Target
from xtir.tools import cli, opt

needs_mock = pytest.mark.skipif(ON_HARDWARE, reason="the real driver is in the process")
MATMUL = str(Path(__file__).parents[2] / "examples" / "matmul.py")
ADD = "program('A[64] B[64]', 'i=64: B[i] = A[i] + 1.0')"


@pytest.fixture
def plug_in(driver):  # noqa: F811
    def plug(capability, shared_kib, threads=1024):
        driver.attributes |= {
            cuda_driver.MAJOR: capability // 10,
            cuda_driver.MINOR: capability % 10,
            cuda_driver.MOST_SHARED: shared_kib << 10,
            cuda_driver.MOST_THREADS: threads,
        }
        return driver

    return plug


def test_every_kind_of_kernel_becomes_ptx():
    families = ["arithmetic", "shuffles", "reductions", "products", "operators"]
    if ptx.toolkit_file("nvvm/libdevice/libdevice.10.bc") is not None:
        families.append("functions")
    program = Path(__file__).with_name("every_architecture.py")
    done = subprocess.run([sys.executable, program, *families], capture_output=True, text=True)
    assert done.returncode == 0, f"{done.stdout.splitlines()[-1:]}\n{done.stderr}"
    assert "not a recognized" not in done.stderr and "shuffles of float16 sm_120f" in done.stdout


@needs_executor
@pytest.mark.parametrize(
    ("arch", "text", "instructions"),
    [
        ("sm_75", "tensor_matmul(33, 40, 96)", {"ldmatrix", "m16n8k8"}),
        ("sm_75", "tensor_matmul(32, 32, 32, sums='float16')", {"ldmatrix", "m16n8k8"}),
        (
            "sm_75",
            "tensor_matmul(40, 32, 192, b='j, r', dtype='int8', sums='int32')",
            {"ldmatrix", "m8n8k16"},
        ),
        ("sm_75", "tensor_matmul(9, 9, 9, dtype='bfloat16')", set()),
        ("sm_120", "tensor_matmul(32, 32, 96)", {"ldmatrix", "m16n8k16", "cp.async"}),
    ],
)
def test_a_product_takes_what_the_architecture_has(arch, text, instructions):
    executable = assert_right(build(text), target=f"cuda -arch={arch}", schedule="default")
    assert set(re.findall(r"ldmatrix|m\d+n8k\d+|cp\.async", executable.inspect_source())) == instructions


@pytest.mark.parametrize("text", sample(LARGE, 1))
@pytest.mark.parametrize("arch", ["sm_75", "sm_120"])
def test_large_kernels_assemble_with_no_spills(arch, text):
    assert_assembles(xtir.compile(build(text), f"cuda -arch={arch}", schedule="default"), arch)


@needs_executor
def test_a_schedule_for_a_later_gpu_runs_or_is_refused():
    func = build("tensor_matmul(32, 32, 96)")
    scheduled = dl.gpu.Matmul().apply(func, Target("cuda -arch=sm_80"), False).mod["main"]
    assert "software_pipeline_async_stages" in scheduled.script()
    assert "cp.async" not in assert_right(func, scheduled, target="cuda -arch=sm_75").inspect_source()
    with pytest.raises(
        xtir.XtirError, match="float16 on the tensor cores needs sm_75 .* the target is sm_70"
    ):
        xtir.compile(scheduled, "nvidia/nvidia-v100")


@pytest.mark.parametrize("own", ["cuda", "cuda -arch=sm_80"])
def test_the_rules_follow_the_compile_and_not_the_function(own):
    func = build("tensor_matmul(16, 16, 16)").with_attr("target", Target(own))
    assert "mma" not in xtir.compile(func, "cuda -arch=sm_61", schedule="default").inspect_source()


@pytest.mark.parametrize(
    ("tag", "arch", "shared_kib"),
    [
        ("geforce-gtx-1080", "sm_61", 48),
        ("nvidia-v100", "sm_70", 96),
        ("nvidia-t4", "sm_75", 64),
        ("geforce-rtx-4090", "sm_89", 99),
        ("nvidia-h100", "sm_90", 227),
        ("geforce-rtx-5090", "sm_120", 99),
    ],
)
def test_tags(tag, arch, shared_kib):
    target = Target(f"nvidia/{tag}")
    assert (target.arch, target.max_shared_memory_per_block) == (arch, shared_kib << 10)
    assert set(gpus.TAGS.values()) <= set(gpus.ARCHITECTURES)


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("nvidia/nvidia-t44", "unknown target tag .*nvidia/nvidia-t4"),
        ("cuda -arch=sm_75a", "unknown arch 'sm_75a'; xtir compiles for sm_50"),
        ("nvidia/nvidia-t4 -max_shared_memory_per_block=65537", "at most 65536 on sm_75"),
        ("cuda -max_shared_memory_per_block=1000000", "at most 232448 on any GPU"),
    ],
)
def test_targets_that_no_gpu_is(text, message):
    with pytest.raises(xtir.XtirError, match=message):
        Target(text)


@needs_mock
@pytest.mark.parametrize(
    ("device", "arch", "shared_kib", "threads"),
    [
        ((52, 0), "sm_52", 48, 1024),
        ((75, 64), "sm_75", 64, 1024),
        ((90, 227), "sm_90", 227, 1024),
        ((130, 80, 512), "sm_121", 80, 512),
        ((140, 300), "sm_121", 99, 1024),
    ],
)
def test_cuda_is_the_device(plug_in, device, arch, shared_kib, threads):
    plug_in(*device)
    compiled = xtir.compile(build(ADD), "cuda", schedule="default")
    assert f".target {arch}\n" in compiled.inspect_source()
    named = [Target.from_device(each) for each in ("cuda", "cuda:0", xtir.cuda(0))]
    assert {target.attrs["arch"] for target in named} == {arch}
    for target in (Target("cuda"), compiled.kernels[0].target, *named):
        assert (target.arch, target.max_num_threads) == (arch, threads)
        assert target.max_shared_memory_per_block == shared_kib << 10


@needs_mock
def test_the_device_keeps_what_the_target_names(plug_in):
    plug_in(75, 64)
    assert Target("cuda -arch=sm_61").resolved().arch == "sm_61"
    assert Target("cuda -max_num_threads=64").resolved() == Target("cuda -arch=sm_75 -max_num_threads=64")
    assert extract_tasks(build(ADD), "cuda")[0].target == Target("cuda -arch=sm_75")
    with pytest.raises(xtir.XtirError, match="at most 65536 on sm_75"):
        xtir.compile(build(ADD), "cuda -max_shared_memory_per_block=100000")


@needs_mock
def test_with_no_device_to_use(plug_in):
    mock = plug_in(37, 48)
    assert Target("cuda").arch == "sm_80"
    with pytest.raises(xtir.XtirError, match="GPU 0 is sm_37, and xtir needs sm_50"):
        Target.from_device("cuda")
    with pytest.raises(xtir.XtirError, match="cannot use GPU 1, as this machine has 1"):
        Target.from_device("cuda:1")
    mock.failing["Init"] = cuda_driver.NO_DEVICE
    with pytest.raises(xtir.XtirError, match="cannot use a GPU"):
        Target.from_device("cuda")


def test_other_devices():
    assert Target.from_device("cpu") == Target.from_device(xtir.cpu()) == Target("llvm")
    assert Target.from_device(xtir.cuda(emulate=True)) == Target("cuda -arch=sm_80")
    for device in ("metal", "cuda:x", 0, None):
        with pytest.raises(xtir.XtirError, match="from_device takes a CPU or a CUDA GPU"):
            Target.from_device(device)


@needs_mock
def test_emulating_and_printing_ask_no_driver(plug_in, capsys):
    mock = plug_in(75, 64)
    func = build(ADD).with_attr("target", Target("cuda"))
    assert ".target sm_80" in xtir.compile(func, schedule="default", emulate=True).inspect_source()
    assert cli.main(["run", MATMUL, "--target", "cuda", "--emulate"]) == 0
    assert opt.main([MATMUL, "-p", "apply-default-schedule{target=cuda}", "-t", "ptx"]) == 0
    assert ".target sm_80" in capsys.readouterr().out
    assert mock.log == []


@needs_mock
def test_the_cache_and_an_artifact_keep_the_architecture(plug_in, monkeypatch, tmp_path):
    monkeypatch.setenv("XTIR_CACHE_DIR", str(tmp_path / "cache"))
    for capability in (86, 75):
        cuda_driver.install(monkeypatch)
        plug_in(capability, 64)
        compiled = xtir.compile(build(ADD), "cuda", schedule="default")
        assert f".target sm_{capability}" in compiled.kernels[0].ptx
        compiled.export_library(tmp_path / f"{capability}.xtir")
    assert artifact.read(str(tmp_path / "86.xtir")).index["target"]["arch"] == "sm_86"
    with pytest.raises(xtir.ExecutionError, match='sm_86 cannot run .* compile for "cuda -arch=sm_75"'):
        xtir.load(tmp_path / "86.xtir")(*np.zeros((2, 64), "float32"))


@pytest.mark.parametrize(
    ("arch", "capabilities"),
    [("sm_100", [100, 103, 120]), ("sm_100f", [100, 103]), ("sm_100a", [100])],
)
def test_where_code_runs(arch, capabilities):
    assert list(filter(gpus.ARCHITECTURES[arch].runs_on, (90, 100, 103, 120))) == capabilities
