"""The compile driver: its workers, its pipelines and its cache, alike on every target."""

import multiprocessing
import os
import subprocess
import sys
import warnings
from pathlib import Path

import numpy as np
import pytest
from support import parse

import xtir
from xtir import relax
from xtir.compiler.jobs import Job
from xtir.ir.instrument import PassTimingInstrument
from xtir.script import from_source
from xtir.transform import PassContext, Sequential, module_pass

GRAPH = """
@R.function
def main(x: R.Tensor(("n", 8), "float32")):
    y = R.nn.softmax(R.matmul(R.permute_dims(x), x))
    return R.cumsum(R.sum(R.exp(y), axis=1)), R.max(x, axis=1)
"""
X = np.linspace(-1, 1, 24, dtype="float32").reshape(3, 8)
SHIFT = """
    @T.prim_func
    def main(A: T.Buffer((8,))):
        for i in T.{kind}(7):
            A[i + 1] = A[i] + {step}
    """
TARGETS = [{"target": "llvm"}, {"target": "cuda", "emulate": True}]


def assert_right(executable):
    for found, expected in zip(executable(X), xtir.execute(from_source(GRAPH), X)):
        np.testing.assert_allclose(found, expected, rtol=1e-5)


def shifts(*kinds):
    return xtir.IRModule({f"f{n}": parse(SHIFT.format(kind=kind, step=n)) for n, kind in enumerate(kinds)})


@pytest.fixture
def compiled_here(monkeypatch):
    """The names of the kernels that this process compiles itself, when it may have two workers."""
    monkeypatch.setenv("XTIR_COMPILE_JOBS", "2")
    names, original = [], Job.run
    monkeypatch.setattr(Job, "run", lambda job: names.extend(job.mod) or original(job))
    return names


@pytest.mark.parametrize("target", ["llvm", "cuda", "opencl"])
def test_workers_make_the_same_code(compiled_here, monkeypatch, target):
    together = xtir.compile(from_source(GRAPH), target)
    assert compiled_here == [] and multiprocessing.active_children() == []
    monkeypatch.setenv("XTIR_COMPILE_JOBS", "1")
    assert xtir.compile(from_source(GRAPH), target).inspect_source() == together.inspect_source()
    if target == "llvm":
        assert_right(together)


def test_a_warning_in_a_worker_reaches_the_user_each_time(compiled_here, monkeypatch, tmp_path):
    monkeypatch.setenv("XTIR_CACHE_DIR", str(tmp_path))
    for _ in range(2):
        with pytest.warns(xtir.XtirWarning, match="runs in order") as caught:
            xtir.compile(shifts("serial", "serial", "parallel", "serial"))
        assert len(caught) == 1
    assert compiled_here == ["f2", "f2"]
    with warnings.catch_warnings(), pytest.raises(xtir.XtirWarning):
        warnings.simplefilter("error")
        xtir.compile(shifts("serial", "serial", "parallel", "serial"))


def test_the_work_of_a_killed_worker_is_done_here(compiled_here, monkeypatch):
    parent, original = os.getpid(), Job.run
    monkeypatch.setattr(Job, "run", lambda job: original(job) if os.getpid() == parent else os._exit(9))
    assert_right(xtir.compile(from_source(GRAPH)))
    assert compiled_here and multiprocessing.active_children() == []


def test_workers_need_no_main_guard_and_no_main_thread(tmp_path):
    (script := tmp_path / "script.py").write_text("""
import multiprocessing, threading, test_driver as t
print("started")
def work():
    t.assert_right(t.xtir.compile(t.from_source(t.GRAPH)))
    print("right", flush=True)
work()
thread = threading.Thread(target=work)
thread.start()
thread.join()
daemon = multiprocessing.get_context("fork").Process(target=work, daemon=True)
daemon.start()
daemon.join()
""")
    path = os.pathsep.join([str(Path(__file__).parent), *sys.path])
    environment = os.environ | {"XTIR_COMPILE_JOBS": "2", "PYTHONPATH": path}
    output = subprocess.check_output([sys.executable, script], env=environment, text=True)
    assert output.split() == ["started", "right", "right", "right"]


def test_a_bad_number_of_workers(monkeypatch):
    monkeypatch.setenv("XTIR_COMPILE_JOBS", "many")
    with pytest.raises(xtir.XtirError, match="XTIR_COMPILE_JOBS must be a number"):
        xtir.compile(shifts("serial"))


def test_kernels_alone_are_cached(compiled_here, monkeypatch, tmp_path):
    monkeypatch.setenv("XTIR_CACHE_DIR", str(tmp_path))
    xtir.compile(shifts("serial"))
    data = np.zeros(8, "float32")
    xtir.compile(shifts("serial", "serial"))["f1"](data)
    assert compiled_here == ["f0", "f1"] and data[7] == 7
    for options in (
        {"disabled_pass": ["unroll-loop"]},
        {"config": {"tirx.add_lower_pass": [(0, lambda mod: mod)]}},
    ):
        with PassContext(**options):
            xtir.compile(shifts("serial"))
    assert compiled_here[2:] == ["f0", "f0"]


def passes_run(mod, disabled=(), **options):
    timing = PassTimingInstrument()
    with PassContext(instruments=[timing], disabled_pass=disabled), warnings.catch_warnings():
        warnings.simplefilter("ignore", xtir.XtirWarning)  # a GPU has one thread without a schedule
        executable = xtir.compile(mod, **options)
    return executable, {line.split(":")[0].strip() for line in timing.render().splitlines()}


@pytest.mark.parametrize("options", TARGETS, ids=str)
def test_any_step_can_be_seen_and_disabled(options):
    optional = {"FuseOps", "s_tir.ApplyDefaultSchedule", "tirx.UnrollLoop"}
    assert optional <= passes_run(from_source(GRAPH), **options)[1]
    executable, names = passes_run(from_source(GRAPH), optional, **options)
    assert names.isdisjoint(optional)
    assert_right(executable)
    with pytest.raises(xtir.XtirError, match="run lower-to-plan first"):
        passes_run(from_source(GRAPH), ["lower-to-plan"], **options)


@pytest.mark.parametrize(
    ("pipeline", "is_fused"),
    [("default_build", False), ("zero", True), (Sequential([relax.transform.FoldConstant()]), False)],
)
def test_graphs_that_a_pipeline_leaves_are_built_as_they_are(pipeline, is_fused):
    executable, names = passes_run(from_source(GRAPH), relax_pipeline=pipeline)
    assert ("FuseTIR" in names) == is_fused
    assert_right(executable)


def test_passes_among_the_graph_passes():
    seen = []
    look = module_pass(lambda mod, ctx: seen.append("R.matmul" in mod.script()) or mod)
    with PassContext(config={"relax.add_lower_pass": [("fused", look), ("operators", look)]}):
        assert_right(xtir.compile(from_source(GRAPH)))
    assert seen == [True, False]


def test_a_pipeline_must_keep_the_kernels_of_graphs():
    with pytest.raises(xtir.XtirError, match="the pipeline removed or renamed"):
        xtir.compile(from_source(GRAPH), tir_pipeline=lambda mod: xtir.IRModule())
