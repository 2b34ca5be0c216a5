"""Artifacts that xtir 0.1.0 wrote still load and run. data/version1/make.py has their sources."""

import sys
from pathlib import Path

import numpy as np
import pytest
from test_gpu_launcher import driver  # noqa: F401
from test_opencl import device  # noqa: F401

import xtir
from xtir.backends.runtime import artifact
from xtir.backends.upgrade import upgraded

FOLDER = Path(__file__).parent / "data/version1"
ON_X86 = pytest.mark.skipif(
    (sys.platform, xtir.target.Target("llvm").architecture) != ("linux", "x86_64"),
    reason="the stored file has code for x86-64 Linux",
)
A = np.arange(12, dtype="float32").reshape(3, 4)


@pytest.fixture(params=[pytest.param("", marks=ON_X86), "opencl_"])
def load(request, tmp_path):
    """Loads a stored file, and then what that exports in the current format."""
    if request.param:
        request.getfixturevalue("device")

    def both(name):
        old = xtir.load(FOLDER / f"{request.param}{name}.xtir")
        old.export_library(tmp_path / "new.xtir")
        return old, xtir.load(tmp_path / "new.xtir")

    return both


def test_a_kernel(load):
    for scale in load("kernels"):
        out = np.zeros(12, "float32")
        scale(A, -3, shift=0.5, B=out)
        assert out.tolist() == (A.ravel() * -3 + 0.5).tolist()
        with pytest.raises(xtir.ArgumentError, match=r"must have shape \(n \* 4\).* n is 2"):
            scale(A[:2], 1, 0.0, out)
        with pytest.raises(xtir.ArgumentError, match="B of main is written, and overlaps argument A"):
            scale(A, 1, 0.0, A.ravel())


def test_graphs(load):
    for model in load("graphs"):
        taken, shape = model["main"](np.array([2, 29]))
        assert (taken.tolist(), shape) == ([3, 30], (3,))
        with pytest.raises(xtir.BoundsError, match=r"<string>:10:9: index 30 is out of bounds"):
            model["main"](np.array([30]))
        cache = np.zeros(8, "float32")
        assert np.shares_memory(model["mark"](cache, at=5), cache)
        assert cache.nonzero()[0].tolist() == [5]


@ON_X86
def test_a_mesh():
    double = xtir.load(FOLDER / "mesh.xtir")["main"]
    assert double.gather(double(*double.shards(A[1]))).tolist() == [8, 10, 12, 14]


@pytest.mark.parametrize(
    ("name", "arguments"),
    [("cuda_kernels", [A, 2, 0.5, np.zeros(12, "float32")]), ("cuda_graphs", [np.array([2, 29])])],
)
def test_ptx_reaches_the_driver(driver, monkeypatch, name, arguments):  # noqa: F811
    monkeypatch.setattr(driver, "LaunchKernel", lambda *_: None)
    loaded = xtir.load(FOLDER / f"{name}.xtir")
    loaded["main"](*arguments)
    assert driver.names().count("ModuleLoadDataEx") == driver.names().count("LaunchKernel") == 1
    assert ".entry" in loaded.inspect_source()


@pytest.mark.parametrize(
    ("name", "changes", "implied"),
    [
        ("neoverse", {}, "dotprod"),
        ("kernels", {"vector_bytes": 32}, "avx2"),
        ("kernels", {"features": ["gfni"]}, "gfni"),
    ],
)
def test_the_needs_that_it_left_out_are_added(name, changes, implied):
    contents = artifact.read(str(FOLDER / f"{name}.xtir"))
    contents.index["needs"] |= changes
    assert implied in upgraded(contents).needs["features"]
