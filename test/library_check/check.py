"""The long checks of libraries for C: under valgrind, on other CPUs, with large weights, and MiniLM's figures.

usage: check.py [CHECK ...]. It needs x86-64 Linux, and Debian's valgrind, qemu-user and gcc-aarch64-linux-gnu.
"""

import json
import os
import shutil
import statistics
import subprocess
import sys
import tempfile
from contextlib import chdir
from pathlib import Path

import numpy as np
import onnxruntime
import small

import xtir
from xtir.backends.runtime.library import contents, elf
from xtir.relax.frontend.onnx import from_onnx
from xtir.script import from_source
from xtir.script import relax as R

HERE = Path(__file__).resolve().parent
sys.path.insert(0, str(HERE.parents[1] / "benchmarks"))
from models import Model, inputs_of

ARM = "llvm -mtriple=aarch64-linux-gnu"
ARM_CC = "aarch64-linux-gnu-gcc"
ARM_QEMU = ["qemu-aarch64", "-L", "/usr/aarch64-linux-gnu", "-cpu"]
X86_QEMU = ["qemu-x86_64", "-cpu"]
PACKAGES = {"valgrind": "valgrind", "qemu-aarch64": "qemu-user", ARM_CC: "gcc-aarch64-linux-gnu"}
PEER = """
import json, sys, time
import numpy as np
def megabytes(key):
    return next(int(line.split()[1]) for line in open("/proc/self/status") if line.startswith(key)) * 1024 / 1e6
engine, path, threads = sys.argv[1:]
inputs = dict(np.load("inputs.npz"))
start = time.perf_counter()
module = __import__(engine)
before = megabytes("VmRSS")
if engine == "xtir":
    call = lambda model=module.load(path)["main"]: model(*inputs.values())
else:
    options = module.SessionOptions()
    options.intra_op_num_threads = int(threads)
    call = lambda session=module.InferenceSession(path, options): session.run(None, inputs)
opened = time.perf_counter() - start
times = []
for _ in range(50):
    start = time.perf_counter()
    call()
    times.append(time.perf_counter() - start)
peak = megabytes("VmHWM")
print(json.dumps({"open": opened * 1e3, "best": min(times) * 1e3, "peak": peak, "added": peak - before}))
"""


def run(*command, status=0):
    done = subprocess.run(list(map(str, command)), capture_output=True, text=True, timeout=3600)
    assert done.returncode == status, f"{command} gave {done.returncode}\n{done.stdout}{done.stderr}"
    return done.stdout.strip()


def build(program, *more, cc="cc"):
    flags = ["-std=c99", "-O1", "-g", "-Wall", "-Werror", "-I.", "-Wl,-rpath,.", "-pthread"]
    run(cc, *flags, HERE / f"{program}.c", *more, "-ldl", "-lm", "-o", program)


def run_model(inputs, *launcher, calls=1):
    """The figures that run.c prints, and the result."""
    words = []
    for number, array in enumerate(inputs.values()):
        array.tofile(f"{number}.bin")
        words += [f"{number}.bin", *array.shape]
    figures = json.loads(run(*launcher, "./run", calls, "result.bin", *words))
    return figures, np.fromfile("result.bin", "float32")


def assert_like_onnxruntime(path, inputs, *launcher):
    expected = onnxruntime.InferenceSession(path).run(None, inputs)[0].ravel()
    figures, found = run_model(inputs, *launcher)
    error = np.linalg.norm(found - expected) / np.linalg.norm(expected)
    print(f"  {Path(path).name} on {launcher[-1]} picks {figures['cpu']}: relative error {error:.1e}")
    assert error < 1e-4


def write_small(*target, **options):
    for factor, name in enumerate(("libsmall.so", "libother.so"), 1):
        xtir.compile_library(small.module(factor), name, *target, **options)


def check_valgrind():
    write_small(cpus=["x86-64-v3"])
    build("calls", "libsmall.so", "libother.so")
    build("rounds")
    valgrind = ["valgrind", "-q", "--error-exitcode=9", "--leak-check=full", "--fair-sched=yes"]
    run(*valgrind, "./calls")
    run(*valgrind, "./rounds", 100)
    print("  no errors and no leaks in the wrong calls, or in 100 rounds")


def check_x86():
    write_small()
    build("calls", "libsmall.so", "libother.so")
    picks = {"Nehalem": "v2", "SandyBridge": "v2", "Haswell": "v3", "Haswell,-xsave": "v2", "EPYC,-fma": "v2"}
    for cpu, level in picks.items():
        assert run(*X86_QEMU, cpu, "./calls") == f"x86-64-{level}"
        print(f"  {cpu} picks x86-64-{level}, and is right")
    refusal = run(*X86_QEMU, "core2duo", "./calls", status=2)
    assert refusal.startswith("this CPU lacks sse4.1")
    print(f"  core2duo: {refusal}")


def check_arm():
    write_small(ARM, cpus=["generic", "cortex-a76"])
    xtir.compile_library(small.module(2), "libother.a", ARM)
    build("calls", "libsmall.so", "libother.a", cc=ARM_CC)
    for cpu, wanted in {"cortex-a53": "generic", "max": "cortex-a76"}.items():
        assert run(*ARM_QEMU, cpu, "./calls") == wanted
        print(f"  {cpu} picks {wanted}, and is right")
    path = Model("ResNet-50", "resnet50").fetch(Path.cwd())
    run(Path(sys.executable).with_name("xtir"), "compile", path, "--target", ARM, "-o", "libmodel.so")
    build("run", cc=ARM_CC)
    assert_like_onnxruntime(path, inputs_of(path, {}), *ARM_QEMU, "cortex-a53")


def check_large():
    """4.5 GiB, which no offset of 32 bits spans."""
    rows = 9 << 16
    tables = {name: np.zeros((rows, 1024), "float32") for name in "ab"}
    tables["a"][-1] = 3
    tables["b"][:, 5] = np.arange(rows)
    text = '@R.function\ndef main(i: R.Tensor((2,), "int64")):\n  return R.take(a, i, 0) + R.take(b, i, 0)'
    mod = from_source(text, {name: R.const(table) for name, table in tables.items()})
    inputs = {"i": np.array([1, rows - 1])}
    expected = sum(table[inputs["i"]] for table in tables.values()).ravel()
    cases = [
        ("libmodel.so", "llvm", "cc", []),
        ("libmodel.a", "llvm -mcpu=native", "cc", []),
        ("libmodel.so", ARM, ARM_CC, [*ARM_QEMU, "cortex-a53"]),
    ]
    for name, target, cc, launcher in cases:
        xtir.compile_library(mod, name, target)
        build("run", *(["-DLINKED", name] if name.endswith(".a") else []), cc=cc)
        figures, found = run_model(inputs, *launcher)
        assert np.array_equal(found, expected)
        if target == "llvm":
            assert np.array_equal(xtir.load(name)(inputs["i"]).ravel(), expected)
        size = os.path.getsize(name) / 2**30
        print(
            f"  {name} of {size:.2f} GiB for {figures['cpu']} is right; it opens in {figures['open']:.1f} ms"
        )
        os.remove(name)


def check_minilm():
    path = Model("MiniLM", "minilm").fetch(Path.cwd())
    mod = from_onnx(path)
    xtir.compile_library(mod, "libmodel.so")
    xtir.compile(mod).export_library("model.xtir")
    data = Path("libmodel.so").read_bytes()
    section = elf.File(data).section(contents.SECTION)
    builds = contents.read(np.frombuffer(data, np.uint8, section.size, section.offset), "").index["builds"]
    weights = sum(size for _, size in {tuple(place) for each in builds for place in each["constants"]})
    print(f"  {weights / 1e6:.1f} MB of weights, and {(len(data) - weights) / 1e6:.2f} MB of all else")
    assert len(data) - weights < 2e6

    build("run")
    inputs = inputs_of(path, {"batch_size": 1, "sequence_length": 128})
    np.savez("inputs.npz", **inputs)
    threads = xtir.target.Target("llvm").num_cores
    peers = {
        "Python, library": ("xtir", "libmodel.so"),
        "Python, artifact": ("xtir", "model.xtir"),
        "ONNX Runtime": ("onnxruntime", path),
    }
    rounds = {name: [] for name in ("C", *peers)}
    for _ in range(5):
        rounds["C"].append(run_model(inputs, calls=50)[0])
        for name, peer in peers.items():
            rounds[name].append(json.loads(run(sys.executable, "-c", PEER, *peer, threads)))
    print(f"  1 x 128 tokens on {threads} threads; `added` is the peak less the memory after the import")
    for name, found in rounds.items():
        keys = [key for key in found[0] if key not in ("cpu", "best")]
        figures = {key: statistics.median(each[key] for each in found) for key in keys}
        figures["best"] = min(each["best"] for each in found)
        units = {key: "MB" if key in ("peak", "added") else "ms" for key in figures}
        print(f"  {name:17}", ", ".join(f"{key} {value:.1f} {units[key]}" for key, value in figures.items()))
    assert_like_onnxruntime(
        path, inputs_of(path, {"batch_size": 2, "sequence_length": 9}), *X86_QEMU, "Nehalem"
    )


CHECKS = {
    "valgrind": check_valgrind,
    "x86": check_x86,
    "arm": check_arm,
    "large": check_large,
    "minilm": check_minilm,
}


def main(names):
    if unknown := set(names) - set(CHECKS):
        sys.exit(f"error: there is no check {unknown.pop()}; they are {', '.join(CHECKS)}")
    if missing := [package for program, package in PACKAGES.items() if not shutil.which(program)]:
        sys.exit(f"error: these checks need Debian's {', '.join(missing)}")
    with tempfile.TemporaryDirectory() as cache:
        os.environ["XTIR_CACHE_DIR"] = cache
        os.environ["XTIR_CACHE_MB"] = "500"
        for name in names or CHECKS:
            print(name, flush=True)
            with tempfile.TemporaryDirectory() as folder, chdir(folder):
                CHECKS[name]()


if __name__ == "__main__":
    main(sys.argv[1:])
