"""Libraries for C, as docs/deployment.md describes them. test/library_check/ has the programs in C."""

import ctypes
import multiprocessing
import os
import pickle
import shutil
import signal
import subprocess
import sys
from pathlib import Path

import numpy as np
import onnx.parser
import pytest
import small
from onnx import TensorProto, helper
from support import parse, slow
from test_documentation import blocks
from test_opencl import device  # noqa: F401

import xtir
from xtir.backends.runtime.library import features, linker
from xtir.dialects.support import cpus, files
from xtir.relax.frontend.onnx import from_onnx
from xtir.script import from_source
from xtir.tools.cli import main

ROOT = Path(__file__).parents[2]
PROGRAMS = ROOT / "test/library_check"
STRICT = ["-Wall", "-Wextra", "-Werror"]
IDS = np.array([3, 99, 0])
BIAS = np.ones((3, 64), "float32")
PRODUCT = small.TABLE[IDS] @ small.WEIGHT
ON_X86 = cpus.host_architecture() == "x86_64"
FILL = '@T.prim_func\ndef fill(A: T.Buffer((2,), "int32")):\n  for i in range(2):\n    A[i] = {}'

pytestmark = pytest.mark.skipif(
    not shutil.which("cc"), reason="there is no C compiler to build a library with"
)


def run(folder, *command, **variables):
    done = subprocess.run(
        command, cwd=folder, env=os.environ | variables, capture_output=True, text=True, timeout=600
    )
    assert done.returncode == 0, done.stdout + done.stderr
    return done.stdout


def filled(model):
    array = np.zeros(2, "int32")
    model(array)
    return array[1]


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    """libsmall.so for the default CPUs, and libother of each kind for this one."""
    folder = tmp_path_factory.mktemp("libraries")
    xtir.compile_library(small.module(), folder / "libsmall.so")
    other = xtir.compile(small.module(2))
    for kind in ("so", "a", "o"):
        other.export_library(folder / f"libother.{kind}")
    return folder


@pytest.fixture(scope="module")
def fill():
    return xtir.compile(from_source(FILL.format(7)))


def test_from_c(folder):
    """With AddressSanitizer, which also finds leaks."""
    build = ["cc", "-std=c99", *STRICT, "-fsanitize=address", "-I.", "-Wl,-rpath,."]
    run(folder, *build, PROGRAMS / "calls.c", "libsmall.so", "libother.a", "-lm", "-o", "calls")
    has = cpus.host_features()
    best = "x86-64-v4" if "avx512vl" in has else "x86-64-v3" if "avx2" in has else "x86-64-v2"
    assert run(folder, "./calls", "fork", PATH="").split() == [best if ON_X86 else "generic"]
    refused = subprocess.run("./calls", cwd=folder, env={"XTIR_NUM_THREADS": "4x"}, capture_output=True)
    assert refused.stdout == b"XTIR_NUM_THREADS must be a number from 1 to 256, not '4x'\n"

    run(folder, *build, PROGRAMS / "rounds.c", "-pthread", "-ldl", "-o", "rounds")
    run(folder, "./rounds", "100")


def test_from_cpp(folder):
    if not shutil.which("c++"):
        pytest.skip("there is no C compiler to build a library with")
    sources = ["-xc++", PROGRAMS / "calls.c", "-xnone", "libsmall.so", "libother.o"]
    run(folder, "c++", "-std=c++11", "-pedantic", *STRICT, "-I.", "-Wl,-rpath,.", *sources, "-o", "cpp")
    run(folder, "./cpp")


def test_it_shows_only_its_interface_and_stores_equal_weights_once(folder):
    shown = run(folder, "nm", "-D", "--defined-only", "--format=just-symbols", "libsmall.so").split()
    functions = "close cpu function last_error open pool python run set_threads version".split()
    assert shown == [f"xtir_small_{name}" for name in functions]
    needed = [line for line in run(folder, "readelf", "-d", "libsmall.so").splitlines() if "NEEDED" in line]
    assert all(
        line.split("[")[1].startswith(("libc.", "libm.", "libpthread.", "ld-linux")) for line in needed
    )
    assert (folder / "libsmall.so").read_bytes().count(small.TABLE.tobytes()) == 1


def test_from_python_without_the_compiler(folder):
    run(folder, "strip", "libsmall.so", "-o", "stripped")
    program = """
import os, sys, numpy as np, xtir
first, second = xtir.runtime.load_module("stripped"), xtir.load(open("libother.so", "rb").read())
arguments = np.arange(100), np.zeros((100, 64), "float32")
threads = len(os.listdir("/proc/self/task"))
once = first(*arguments)
assert once.any() and (second(*arguments) == 2 * once).all()
assert len(os.listdir("/proc/self/task")) == threads + 2
assert not [name for name in sys.modules if name.startswith(("xdsl", "llvmlite", "xtir.compiler"))]
if os.fork() == 0:
    os._exit(int((first(*arguments) != once).any()))
assert os.wait()[1] == 0
del first, second
assert "stripped" not in open("/proc/self/maps").read()
assert once[1:].copy().any()
del once
"""
    run(folder, sys.executable, "-c", program, XTIR_NUM_THREADS="3")


def test_a_loaded_library_is_an_executable(folder, tmp_path):
    model = xtir.load(folder / "libsmall.so")
    assert np.array_equal(model(IDS, bias=BIAS), PRODUCT + 1)
    assert model["where"](np.array([0, 2], "float32"), 3)[0].tolist() == [[1]]
    with pytest.raises(xtir.ArgumentError, match=r"must have shape \(n, 64\).* n is 2"):
        model(IDS[:2], BIAS)
    with pytest.raises(xtir.BoundsError, match="small:6:9: index 100"):
        model(IDS + 1, BIAS)
    assert not any(array.flags.owndata or array.flags.writeable for array in model.binary.constants)
    for name in ("again.xtir", "again.so.1"):
        model.export_library(tmp_path / name)
        assert np.array_equal(xtir.load(tmp_path / name)(IDS, BIAS), PRODUCT + 1)


def test_ctrl_c_stops_a_loaded_library(tmp_path):
    endless = '@T.prim_func\ndef main(A: T.Buffer((2,), "int32")):\n  while A[0] == 0:\n    A[1] += 1'
    xtir.compile(parse(endless)).export_library(tmp_path / "endless.so")
    program = """
import signal, numpy as np, xtir
model = xtir.load("endless.so")
signal.signal(signal.SIGALRM, signal.default_int_handler)
signal.setitimer(signal.ITIMER_REAL, 0.05)
try:
    model(np.zeros(2, "int32"))
except KeyboardInterrupt:
    print("stopped")
"""
    assert run(tmp_path, sys.executable, "-c", program) == "stopped\n"


def test_pickles_and_bytes(folder, fill, tmp_path):
    fill.export_library(tmp_path / "fill.xtir")
    assert filled(xtir.load(bytearray((tmp_path / "fill.xtir").read_bytes()))) == 7
    for compiled in (fill, fill["fill"]):
        assert filled(pickle.loads(pickle.dumps(compiled))) == 7
    function = xtir.load(folder / "libother.so")["main"]
    assert np.array_equal(pickle.loads(pickle.dumps(function))(IDS, BIAS), 2 * PRODUCT + 1)
    with pytest.raises(xtir.XtirError, match="cannot load the bytes: it is not a file that"):
        xtir.load(b"model.xtir")


def test_variants_are_kept(tmp_path):
    text = '<ir_version: 9, opset_import: ["": 18]> g (float[2] x, float[1] w) => (y) <float[1] w = {2}> {y = Mul(x, w)}'
    model = xtir.compile(from_onnx(onnx.parser.parse_model(text)))
    x, w = np.ones(2, "float32"), np.float32([3])
    model(x, w=w)
    model.export_library(tmp_path / "mul.so")
    for other in (xtir.load(tmp_path / "mul.so"), *pickle.loads(pickle.dumps([model, model["main"]]))):
        assert (other(x).tolist(), other(x, w=w).tolist()) == ([2, 2], [3, 3])


def test_a_model_that_has_only_variants_is_no_library(tmp_path):
    text = '<ir_version: 9, opset_import: ["": 18]> g (float[2] x, int64[1] axes) => (y) {y = Unsqueeze(x, axes)}'
    with pytest.raises(xtir.XtirError, match="main is compiled anew for the values"):
        xtir.compile_library(from_onnx(onnx.parser.parse_model(text)), tmp_path / "g.so")


def test_code_for_a_gpu(device, tmp_path):  # noqa: F811
    kernel = from_source(FILL.format(7).replace("range(2)", 'T.thread_binding(2, "threadIdx.x")'))
    compiled = xtir.compile(kernel, "opencl")
    with pytest.warns(xtir.XtirWarning, match="only xtir.load opens it: a library holds code for CPUs"):
        compiled.export_library(tmp_path / "fill.so")
    assert filled(xtir.load(tmp_path / "fill.so")) == filled(pickle.loads(pickle.dumps(compiled))) == 7
    with pytest.raises(xtir.XtirError, match="the GPU executor cannot be pickled"):
        pickle.dumps(xtir.compile(kernel, "cuda", emulate=True))


def test_a_file_that_is_exported_again_is_loaded_anew(fill, tmp_path):
    fill.export_library(tmp_path / "fill.so")
    old = xtir.load(tmp_path / "fill.so")
    twin = xtir.load(tmp_path / "fill.so")
    del twin
    xtir.compile(from_source(FILL.format(8))).export_library(tmp_path / "fill.so")
    assert (filled(old), filled(xtir.load(tmp_path / "fill.so"))) == (7, 8)
    assert ctypes.CDLL(tmp_path / "fill.so").xtir_fill_version() == 1


@pytest.mark.parametrize(
    ("name", "damage", "message"),
    [
        ("libother.so", lambda data: data[:30], "damaged or cut short"),
        ("libother.so", lambda data: data[:-4000], "damaged or cut short"),
        ("libother.so", lambda data: data.replace(b'"builds"', b'"bui1ds"'), "damaged or cut short"),
        ("libother.so", lambda data: data.replace(b"xtir-lib\x03", b"xtir-lib\x09"), "format version 9"),
        ("libother.so", lambda data: data.replace(b".lrodata", b".another"), "not a file that"),
        ("libother.o", bytes, "an object for a linker; export a .so"),
        ("libother.a", bytes, "an archive for a linker; export a .so"),
    ],
)
def test_what_cannot_be_loaded(folder, tmp_path, name, damage, message):
    (tmp_path / name).write_bytes(damage((folder / name).read_bytes()))
    with pytest.raises(xtir.XtirError, match=message):
        xtir.load(tmp_path / name)


def test_features_are_found_as_llvm_finds_them(tmp_path):
    """The other way about, `make check-libraries` has qemu play older CPUs."""
    architecture = cpus.host_architecture()
    known = {each.feature for each in features._known(architecture)}
    assert set(cpus.OPTIONAL_FEATURES[architecture]) - known <= set(cpus._ARM_UNREPORTED)
    lacking = sorted(known - cpus.host_features())[0]
    xtir.compile_library(from_source(FILL.format(7)), tmp_path / "fill.so", f"llvm -mattr=+{lacking}")
    with pytest.raises(xtir.XtirError, match="this CPU lacks .*, which the code for native needs"):
        xtir.load(tmp_path / "fill.so")


def test_names_stay_text(tmp_path):
    name = '*/ #error /* ??/ "%s" \\\n\u202e\u00e9'
    info = [helper.make_tensor_value_info(each, TensorProto.FLOAT, [name]) for each in (name, f"{name}/")]
    graph = helper.make_graph([helper.make_node("Neg", [name], [f"{name}/"])], name, info[:1], info[1:])
    xtir.compile(from_onnx(helper.make_model(graph))).export_library(tmp_path / "lib-1, *é.so")
    (tmp_path / "lib-1, *é.h").rename(tmp_path / "odd.h")
    program = '#include <stdio.h>\n#include "odd.h"\nint main(void) { puts(xtir__1_____function(0)->parameters->name); }'
    (tmp_path / "odd.c").write_text(program)
    run(tmp_path, "cc", "-std=c99", "-pedantic", *STRICT, "odd.c", "lib-1, *é.so", "-Wl,-rpath,.")
    assert run(tmp_path, "./a.out") == f"{name}\n"


def test_without_a_linker(fill, tmp_path, monkeypatch, capsys):
    monkeypatch.setenv("PATH", "")
    monkeypatch.setattr(linker, "find_spec", lambda name: None)
    remedy = r'install a C compiler as cc, or pip install "xtir\[link\]"'
    with pytest.raises(xtir.XtirError, match=remedy):
        fill.export_library(tmp_path / "fill.o")
    assert main(["compile", str(ROOT / "examples/matmul.py"), "-o", str(tmp_path / "fill.so")]) == 1
    assert "a library needs a linker" in capsys.readouterr().err and not os.listdir(tmp_path)
    with pytest.warns(xtir.XtirWarning, match=remedy):
        fill.export_library(tmp_path / "fill.so")
    assert filled(xtir.load(tmp_path / "fill.so")) == 7


def test_an_archive_for_another_architecture_needs_no_linker(tmp_path, monkeypatch):
    monkeypatch.setenv("XTIR_CC", "missing")
    other, machine = ("aarch64", "AArch64") if ON_X86 else ("x86_64", "X86-64")
    xtir.compile_library(from_source(FILL.format(7)), tmp_path / "fill.a", f"llvm -mtriple={other}-linux-gnu")
    machines = [line for line in run(tmp_path, "readelf", "-h", "fill.a").splitlines() if "Machine" in line]
    assert len(machines) >= 3 and all(machine in line for line in machines)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        (["-o", "m.xtir", "--cpus", "haswell"], "--cpus is for a .so"),
        (["-o", "m.so", "--cpus", "haswell,"], "cpus must be a list of names"),
        (["-o", "m.so", "--cpus", "haswel"], "did you mean haswell"),
        (["-o", "m.so", "--cpus", "haswell,cortex-a53"], "must have one architecture"),
        (["-o", "m.so", "--cpus", "haswell", "--target", "llvm -mcpu=znver2"], "not in both"),
        (["-o", "m.so", "--target", "cuda"], "a library holds code for CPUs"),
        (["-o", "m.a", "--target", "llvm -mtriple=aarch64-apple-darwin"], "a library is for Linux"),
        (["-o", "mine.so"], "would replace mine.h, which is not xtir's"),
    ],
)
def test_the_command_refuses(tmp_path, monkeypatch, capsys, options, message):
    monkeypatch.chdir(tmp_path)
    Path("mine.h").write_text("int mine;")
    assert main(["compile", str(ROOT / "examples/matmul.py"), *options]) == 1
    assert message in capsys.readouterr().err and os.listdir() == ["mine.h"]


def test_code_that_calls_python_is_no_library(tmp_path):
    printing = '@R.function(pure=False)\ndef f(x: R.Tensor((1,), "int8")):\n  R.print(x)\n  return x'
    with pytest.raises(xtir.XtirError, match="the code calls a Python function"):
        xtir.compile(from_source(printing)).export_library(tmp_path / "f.a")


def test_a_c_function_is_left_to_the_program(tmp_path):
    (tmp_path / "f.c").write_text("int only_for_libraries(int x) { return x + 40; }")
    run(tmp_path, "cc", "-shared", "-fPIC", "f.c", "-o", "f.so")
    xtir.runtime.load_library(tmp_path / "f.so")
    kernel = from_source(FILL.format('T.call_extern("int32", "only_for_libraries", T.int32(2))'))
    xtir.compile(kernel).export_library(tmp_path / "fill.so")
    assert filled(xtir.load(tmp_path / "fill.so")) == 42


def test_a_failed_export_leaves_the_old_files(fill, tmp_path, monkeypatch):
    for name in ("fill.so", "fill.h"):
        (tmp_path / name).write_text("/* Written by xtir, long ago */")
    monkeypatch.setenv("XTIR_CC", "sh -c 'echo no room >&2; exit 1'")
    with pytest.raises(xtir.XtirError, match="(?s)the linker .* failed.*no room"):
        fill.export_library(tmp_path / "fill.so")
    monkeypatch.delenv("XTIR_CC")
    (tmp_path / "fill.a").mkdir()
    for unnamed in (files._open_unnamed, lambda folder: None):
        monkeypatch.setattr(files, "_open_unnamed", unnamed)
        with pytest.raises(xtir.XtirError, match="cannot write .*fill.a: Is a directory"):
            fill.export_library(tmp_path / "fill.a")
        assert sorted(os.listdir(tmp_path)) == ["fill.a", "fill.h", "fill.so"]
    assert all("long ago" in (tmp_path / name).read_text() for name in ("fill.so", "fill.h"))


def test_a_killed_export_leaves_the_old_file(tmp_path):
    program = """
import os
from xtir.dialects.support.files import write_together
def pieces():
    yield bytes(1 << 20)
    os.kill(os.getpid(), 9)
write_together({"old.h": [b"new"], "old.so": pieces()})
"""
    (tmp_path / "old.so").write_text("old")
    assert subprocess.run([sys.executable, "-c", program], cwd=tmp_path).returncode == -signal.SIGKILL
    assert os.listdir(tmp_path) == ["old.so"] and (tmp_path / "old.so").read_text() == "old"


@slow
def test_a_pool_of_processes(fill):
    with multiprocessing.get_context("spawn").Pool(1) as pool:
        assert pool.map(filled, [fill, fill["main"]]) == [7, 7]


@slow
def test_the_program_in_the_manual(tmp_path):
    assert main(["compile", str(ROOT / "examples/matmul.py"), "-o", str(tmp_path / "libmatmul.so")]) == 0
    ((_, program),) = blocks("docs/deployment.md", "c")
    (tmp_path / "main.c").write_text(program)
    run(tmp_path, "cc", "-std=c99", *STRICT, "main.c", "-L.", "-lmatmul", "-Wl,-rpath,$ORIGIN")
    assert run(tmp_path, "./a.out") == "15\n"
