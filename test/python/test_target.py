"""Target strings and dicts, and the facts derived from them."""

from concurrent.futures import ThreadPoolExecutor

import pytest

import xtir
from xtir.dialects.target import Target, thread_count


@pytest.mark.parametrize(
    ("text", "unit"),
    [
        ("llvm -mcpu=haswell", ("x86_64", 32, 16)),
        ("llvm --mcpu skylake-avx512", ("x86_64", 64, 32)),
        ("llvm -mcpu=znver4 -mattr=-avx512f", ("x86_64", 32, 16)),
        ("llvm -mcpu=znver4 -mattr=-avx2", ("x86_64", 16, 16)),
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
