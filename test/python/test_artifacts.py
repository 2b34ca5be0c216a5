"""Compiled code in files: artifacts and the disk cache."""

import gc
import os
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest

import xtir
from xtir.backends.llvm import machine
from xtir.backends.runtime import artifact
from xtir.compiler import progress
from xtir.compiler.jobs import Job
from xtir.dialects.support import cpus
from xtir.script import from_source
from xtir.script import relax as R
from xtir.tools.cli import main

TEXT = """
@I.ir_module
class Module:
    @T.prim_func
    def twice(A: T.Buffer(("n",), "float32"), k: T.int32, B: T.Buffer(("n",), "float32")):
        for i in range(n):
            B[i] = A[i] * k

    @R.function
    def main(ids: R.Tensor(("n",), "int64")):
        return R.take(table, ids) + 1
"""
IDS = np.array([2, 299])


def module(scale=1):
    return from_source(TEXT, {"table": R.const(np.arange(300) * scale, "float32")})


@pytest.fixture
def saved(tmp_path):
    xtir.compile(module()).export_library(path := tmp_path / "model.xtir")
    return path


def test_an_artifact_runs_without_the_compiler(saved):
    program = f"""
import sys, numpy as np, xtir
loaded = xtir.load({str(saved)!r})
assert loaded["main"](np.array([2, 299])).tolist() == [3, 300]
assert not [name for name in sys.modules if name.startswith(("xdsl", "xtir.schedule", "xtir.passes"))]
"""
    subprocess.run([sys.executable, "-c", program], check=True)


def test_an_artifact_keeps_checks_and_sources(saved):
    loaded, out = xtir.load(saved), np.empty(2, "float32")
    saved.write_bytes(b"")
    loaded["twice"](np.ones(2, "float32"), 3, out)
    assert (
        out.tolist() == [3, 3]
        and loaded["main"](IDS).tolist() == [3, 300]
        and "fadd" in loaded.inspect_source()
    )
    with pytest.raises(xtir.ArgumentError, match="B of twice is written, and overlaps"):
        loaded["twice"](out, 3, out)
    with pytest.raises(xtir.BoundsError, match=r"<string>:11:9: index 300"):
        loaded["main"](IDS + 1)


def test_the_command_compiles_kernels_too(tmp_path, capsys):
    source, path = str(Path(__file__).parents[2] / "examples/matmul.py"), str(tmp_path / "kernel.bin")
    assert (
        main(["compile", source, "-o", path])
        == main(["run", path, "--size", "m=3", "--output", f"{path}.npz"])
        == 0
    )
    assert "main with m=3" in capsys.readouterr().out and len(np.load(f"{path}.npz")["C"]) == 3
    assert main(["run", path, "--check"]) == 1 and "need the source" in capsys.readouterr().err


@pytest.mark.parametrize(
    ("damage", "message"),
    [
        (lambda data: b"", "not a file that `xtir compile` wrote"),
        (lambda data: data[:10], "damaged or cut short"),
        (lambda data: data[:-70], "damaged or cut short"),
        (lambda data: data[:2000] + bytes([data[2000] ^ 1]) + data[2001:], "damaged or cut short"),
        (lambda data: data[:8] + b"\x09" + data[9:], "format version 9, and this xtir reads up to 3"),
        (lambda data: data[:8] + b"\x01" + data[9:], "damaged or cut short"),
    ],
)
def test_a_damaged_artifact_is_refused(saved, damage, message):
    saved.write_bytes(damage(saved.read_bytes()))
    with pytest.raises(xtir.XtirError, match=message):
        xtir.load(saved)


def test_a_cpu_that_lacks_a_feature_refuses(saved, monkeypatch):
    needed = artifact.read(str(saved)).binary().needs["features"]
    if not needed:
        pytest.skip("this CPU has no optional feature")
    poorer = cpus.host_features() - {needed[0]}
    monkeypatch.setattr(cpus, "host_features", lambda: poorer)
    with pytest.raises(xtir.XtirError, match=f"needs {needed[0]}, which this machine lacks"):
        xtir.load(saved)


def test_code_for_another_architecture_is_written_but_not_loaded(tmp_path):
    other = "x86_64" if xtir.target.Target("llvm").architecture == "aarch64" else "aarch64"
    xtir.compile(module(), f"llvm -mtriple={other}-linux-gnu").export_library(tmp_path / "a.xtir")
    with pytest.raises(xtir.XtirError, match=f"needs {other}"):
        xtir.load(tmp_path / "a.xtir")


@pytest.fixture
def cache(tmp_path, monkeypatch):
    """The folder, and the names of the kernels that have been compiled."""
    monkeypatch.setenv("XTIR_CACHE_DIR", str(folder := tmp_path / "cache"))
    compiled, original = [], Job.run
    monkeypatch.setattr(Job, "run", lambda job: compiled.extend(job.mod) or original(job))
    return folder, compiled


def test_the_cache_spares_the_compiler_and_tells_weights_apart(cache):
    results = [xtir.compile(module(scale))(IDS).tolist() for scale in (1, 1, 2)]
    assert results == [[3, 300], [3, 300], [5, 599]] and cache[1] == ["twice", "fused_take_add"]
    with xtir.transform.PassContext(config={"tirx.disable_vectorize": True}):
        xtir.compile(module())
    assert len(cache[1]) == 4


@pytest.mark.parametrize(("variable", "folder"), [("XTIR_CACHE_DIR", "x"), ("XDG_CACHE_HOME", "x/xtir")])
def test_a_tilde_in_the_folder_is_the_home(tmp_path, monkeypatch, variable, folder):
    monkeypatch.chdir(tmp_path)
    monkeypatch.delenv("XTIR_CACHE_DIR")
    monkeypatch.setenv("HOME", str(tmp_path / "home"))
    monkeypatch.setenv(variable, "~/x")
    xtir.compile(module())
    assert os.listdir(tmp_path) == ["home"]
    assert list((tmp_path / "home" / folder).glob("*.xtir"))


def test_a_damaged_entry_is_rebuilt(cache):
    xtir.compile(module())
    for entry in (entries := list(cache[0].iterdir())):
        entry.write_bytes(entry.read_bytes()[:-100])
    assert xtir.compile(module())(IDS).tolist() == [3, 300] and len(cache[1]) == 4
    assert all(artifact.read(str(entry)).binary().units for entry in entries)


def test_a_cache_that_is_full_or_unusable(cache, monkeypatch):
    xtir.compile(module())
    (cache[0] / "mine.xtir").write_text("not an entry")
    monkeypatch.setenv("XTIR_CACHE_MB", "0")
    xtir.compile(module(3))
    assert os.listdir(cache[0]) == ["mine.xtir"]
    monkeypatch.setenv("XTIR_CACHE_MB", "10")
    monkeypatch.setenv("XTIR_CACHE_DIR", str(cache[0] / "mine.xtir"))
    assert xtir.compile(module())(IDS).tolist() == [3, 300]


def test_processes_share_a_cache(cache):
    program = "import test_artifacts as t; assert t.xtir.compile(t.module())(t.IDS).tolist() == [3, 300]"
    processes = [
        subprocess.Popen([sys.executable, "-c", program], cwd=Path(__file__).parent) for _ in range(3)
    ]
    assert [process.wait() for process in processes] == [0, 0, 0]
    xtir.compile(module())
    assert cache[1] == [] and len(os.listdir(cache[0])) == 4  # the model, two kernels and the run time


def test_a_process_does_not_compile_the_run_time_again(saved, cache):
    load = f"import xtir; assert xtir.load({str(saved)!r})['main'](xtir.runtime.tensor([2]))[0] == 3"
    subprocess.run([sys.executable, "-c", load], check=True)
    without_llvm = "from xtir.backends.llvm import machine; machine.parsed = None"
    subprocess.run([sys.executable, "-c", f"{without_llvm}; {load}"], check=True)


def test_a_long_compile_reports_progress(monkeypatch, capsys):
    monkeypatch.setattr(progress, "_QUIET_SECONDS", 0)
    xtir.compile(module())
    assert not capsys.readouterr().err
    xtir.compile(module(), progress=True)
    assert "compiling kernels: 0 of 2" in capsys.readouterr().err


@pytest.mark.skipif(sys.platform != "linux", reason="it relies on the order in which Linux hands out pages")
def test_code_loads_between_far_apart_free_pages(saved):
    program = f"""
import ctypes, mmap, numpy as np, xtir
first = xtir.load({str(saved)!r})
address = lambda pages: ctypes.addressof(ctypes.c_char.from_buffer(pages))
weights = mmap.mmap(-1, 3 << 30, mmap.MAP_PRIVATE | 0x4000)  # MAP_NORESERVE
above = [mmap.mmap(-1, mmap.PAGESIZE)]
while address(above[-1]) > address(weights):
    above.append(mmap.mmap(-1, mmap.PAGESIZE))
for page in above[-4:]:
    page.close()
    assert xtir.load({str(saved)!r})["main"](np.array([2, 299])).tolist() == [3, 300]
"""
    subprocess.run([sys.executable, "-c", program], check=True)


def test_engines_go_with_the_last_of_their_libraries(saved):
    def engines():
        gc.collect()
        return sum(type(value) is machine.binding.LLJIT for value in gc.get_objects())

    kept = xtir.load(saved)
    before = engines()
    for _ in range(100):
        type(kept)(kept.binary)
    assert engines() <= before + 1
    assert kept["main"](IDS).tolist() == [3, 300]


def test_a_mapped_artifact_outlives_its_name_and_is_checked(tmp_path):
    text = '@R.function\ndef main(x: R.Tensor((300,), "float32")):\n    return x + R.const(W)'
    path = tmp_path / "model.xtir"
    xtir.compile(from_source(text, {"W": np.arange(300, dtype="float32")})).export_library(path)
    data = path.read_bytes()
    loaded = xtir.load(path, mapped=True)
    assert str(path) in Path("/proc/self/maps").read_text()
    path.unlink()
    assert loaded(np.ones(300, "float32"))[299] == 300
    for damaged in (b"", data[:-1], data[:-1] + b"?"):
        path.write_bytes(damaged)
        with pytest.raises(xtir.XtirError, match="cannot load"):
            xtir.load(path, mapped=True)
