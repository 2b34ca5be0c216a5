"""Target strings and dicts, and the facts derived from them."""

import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor

import pytest
from support import parse

import xtir
from xtir.dialects.support.target import Target, thread_count


@pytest.mark.parametrize(
    ("text", "unit"),
    [
        ("llvm -mcpu=haswell", ("x86_64", 32, 16)),
        ("llvm --mcpu skylake-avx512", ("x86_64", 64, 32)),
        ("llvm -mcpu=znver4 -mattr=-avx512f", ("x86_64", 32, 16)),
        ("llvm -mcpu=znver4 -mattr=-avx2", ("x86_64", 16, 16)),
        ("llvm -mcpu=znver4 -mattr=-fma", ("x86_64", 32, 16)),
        ("llvm -mcpu=znver4 -mattr=-avx512vl", ("x86_64", 32, 16)),
        ("llvm -mcpu=x86-64 -mattr=+avx512bw", ("x86_64", 64, 32)),
        ("llvm -mcpu=x86-64 -mattr=+fma,+avx2", ("x86_64", 32, 16)),
        ("llvm -mtriple=arm64-apple-darwin -mcpu=apple-m1", ("aarch64", 16, 32)),
        ('{"kind": "llvm", "mtriple": "aarch64-linux-gnu", "mcpu": "generic"}', ("aarch64", 16, 32)),
    ],
)
def test_the_vector_unit(text, unit):
    target = Target(text)
    assert (target.architecture, target.vector_bytes, target.vector_registers) == unit
    assert not target.is_host and target.cache_bytes(1) < target.cache_bytes(2)
    assert target == Target(target.attrs) == Target(str(target)) and hash(target) == hash(Target(target))


@pytest.mark.parametrize(
    ("target", "message"),
    [
        ("", "cannot read the target"),
        ("{", "cannot read the target"),
        ("vulkan", "unknown target kind 'vulkan'"),
        (3, "a target is a string or a dict, not int"),
        ("llvm -mcup=haswell", "unknown target option 'mcup'; did you mean mcpu"),
        ("llvm -mcpu=pentium", "unknown mcpu 'pentium'"),
        ("llvm -num-cores=0", "not a valid value for the target option 'num-cores'"),
        ({"kind": "llvm", "mattr": "+avx2"}, "not a valid value for the target option 'mattr'"),
        ({"kind": "llvm", 1: 2}, "unknown target option 1"),
        ("llvm -mtriple=riscv64-linux", "unsupported triple"),
        ("llvm -mtriple=aarch64-linux -mcpu=haswell", "does not belong to the triple"),
    ],
)
def test_a_bad_target_is_refused(target, message):
    with pytest.raises(xtir.XtirError, match=message):
        Target(target)


ARM = "llvm -mtriple=aarch64-linux-gnu -mcpu=generic"


@pytest.mark.parametrize(
    ("text", "present", "absent"),
    [
        ("llvm -mcpu=haswell", "avx2 fma f16c bmi2 movbe lzcnt", "adx avx512f"),
        ("llvm -mcpu=nehalem", "sse4.2 popcnt", "avx"),
        ("llvm -mcpu=znver2", "sse4a", "gfni"),
        ("llvm -mcpu=icelake-server -mattr=-avx", "gfni", "avx2 avx512vnni"),
        ("llvm -mcpu=x86-64 -mattr=+avx512f,+prefer-256-bit", "avx2 avx512vl", "avx512vnni"),
        ("llvm -mcpu=cortex-a72", "", "fullfp16 lse dotprod"),
        ("llvm -mcpu=neoverse-n1", "fullfp16 dotprod rdm lse", "i8mm sve"),
        ("llvm -mcpu=neoverse-v2 -mattr=-sve", "bf16 i8mm", "sve sve2"),
        ("llvm -mcpu=apple-m1", "sha3 fp16fml complxnum", "bf16"),
        (f"{ARM} -mattr=+v8.2a,+dotprod,+crc,+neon", "dotprod lse rdm", "fullfp16"),
    ],
)
def test_the_features_that_code_may_use(text, present, absent):
    features = Target(text).features
    assert features >= set(present.split())
    assert features.isdisjoint(absent.split())


@pytest.mark.parametrize(
    ("text", "message"),
    [
        (f"{ARM} -mattr=+dotprot", r"'\+dotprot' for aarch64; did you mean \+dotprod"),
        (f"{ARM} -mattr=+avx2", "unknown CPU feature"),
        (f"{ARM} -mattr=-neon", "cannot be turned off"),
        ("llvm -mcpu=haswell -mattr=+soft-float", "changes the calling convention"),
        ("llvm -mcpu=haswell -mattr=+help", "unknown CPU feature"),
        ("llvm -mcpu=haswell -mattr=+", "write it as"),
    ],
)
def test_a_bad_feature_is_refused(text, message, capfd):
    with pytest.raises(xtir.XtirError, match=message):
        _ = Target(text).features
    assert capfd.readouterr().err == ""


@pytest.mark.parametrize("mattr", ["+avx512f", "+avx512vnni", "+avx512f,-avx512vl"])
def test_a_part_of_avx512_compiles(mattr):
    func = parse("""
        @T.prim_func
        def main(A: T.Buffer((64,), "float64"), I: T.Buffer((64,), "uint64"), B: T.Buffer((64,))):
            for i in T.parallel(8):
                for j in T.vectorized(8):
                    B[i * 8 + j] = T.max(B[i * 8 + j], T.Cast("float32", A[j]))
            for i in T.vectorized(7):
                A[i] = T.Cast("float64", I[i])
        """)
    assert "vmaxps" in xtir.compile(func, f"llvm -mcpu=x86-64 -mattr={mattr}").inspect_source("asm")


@pytest.mark.parametrize(
    "use",
    ["xtir.compile", "xtir.load", "import xtir.tuning.api", "sys.exit(main(['run', 'kernel.py']))"],
)
def test_windows_is_told_what_is_supported(use):
    program = f"""
import os, sys, numpy, xdsl.parser, xtir.script
from xtir.tools.cli import main
sys.platform = "win32"
sys.modules["fcntl"] = None
del os.fork, os.register_at_fork
{use}
"""
    result = subprocess.run([sys.executable, "-c", program], capture_output=True, text=True)
    assert result.returncode == 1
    assert "on Linux, on x86-64 and AArch64, but this is win32" in result.stderr


def test_the_current_target_nests_and_belongs_to_a_thread():
    with Target("llvm") as outer:
        with Target("llvm -num-cores=3"), ThreadPoolExecutor(1) as pool:
            assert Target.current().num_cores == 3
            assert pool.submit(Target.current).result() is None
        assert Target.current() is outer and outer.is_host
    with pytest.raises(xtir.XtirError, match="no target is set"):
        Target.current(allow_none=False)


def test_the_number_of_threads(monkeypatch):
    monkeypatch.setenv("XTIR_NUM_THREADS", "5")
    assert Target("llvm").num_cores == 5
    for bad in ("0", "-1", "many", "1000"):
        monkeypatch.setenv("XTIR_NUM_THREADS", bad)
        with pytest.raises(xtir.XtirError, match="XTIR_NUM_THREADS must be a number"):
            thread_count()
