"""The tuner, its workers and its database. No test asks how fast anything is."""

import os
import shutil
import signal
import sqlite3
import subprocess
import sys
import time
from concurrent.futures import ProcessPoolExecutor
from multiprocessing import get_context
from pathlib import Path

import numpy as np
import operators as op
import psutil
import pytest
from support import assert_compiles_right, slow

import xtir
from xtir import s_tir
from xtir.s_tir import dlight as dl
from xtir.s_tir import meta_schedule as ms
from xtir.schedule.search.database import winner_of
from xtir.script import from_source
from xtir.tools import cli

BIN = Path(sys.executable).parent
MODEL = """
@I.ir_module
class Module:
    @R.function
    def main(x: R.Tensor(("n", 48), "float32"), w: R.Tensor((48, 48), "float32")):
        return R.nn.softmax(R.matmul(R.matmul(x, w), w))
"""


@pytest.fixture(scope="module")
def pool():
    with ProcessPoolExecutor(1, get_context("spawn")) as executor:
        yield executor


@pytest.fixture
def source(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    Path("kernel.py").write_text(op.matmul(24, 40, 32).script())
    return "kernel.py"


def stored(func, path, factor=5, **figures):
    """A database in which a split by `factor` has won."""
    (task,), sch, database = ms.extract_tasks(func), s_tir.Schedule(func), ms.Database(path)
    sch.split(sch.get_loops(sch.get_child_blocks(sch.get_sblock("root"))[0])[0], [None, factor])
    figures = {"seconds": 1, "relative": 0.5, "bound": 0.6} | figures
    database.add(database.add_task(task, 0), ms.TuningRecord("rules", "", sch.trace.as_json(), **figures))
    return database


def test_a_search_stores_right_traces_and_resumes(pool, tmp_path):
    func, options = op.dense(24, 40, 32), {"executor": pool, "seed": 1}
    first = ms.tune_tir(
        func, "llvm", tmp_path, 5, plot=tmp_path / "plot.svg", **options
    ).get_all_tuning_records()
    assert [r.space for r in first].count("default") == 1 and len(first) == 6
    assert "default schedule" in (tmp_path / "plot.svg").read_text()
    database = ms.tune_tir(func, "llvm", tmp_path, 3, **options)
    trials = [r for r in database.get_all_tuning_records() if r.space != "default"]
    assert len({r.program for r in trials}) == 8 and not any(r.error for r in trials)
    assert {r.space for r in trials} == {"rules", "generic"}
    assert_compiles_right(func, ms.compile_tir(database, func, "llvm").mod["main"])
    assert_compiles_right(func, database=database)


def test_a_nearby_shape_starts_from_the_best_decisions(pool):
    func, decisions = op.matmul(24, 64, 32), {"0.rows": 3, "0.unrolled_steps": 4}
    database = stored(func, None, decisions=decisions)
    ms.tune_tir(op.matmul(48, 64, 64), max_trials_global=1, database=database, executor=pool, space="rules")
    knobs = database.get_all_tuning_records()[-1].knobs
    assert {name: knobs[name][0] for name in decisions} == decisions


@slow
def test_a_crash_a_hang_and_a_wrong_result_cost_a_trial_each():
    class Faulty(dl.cpu.Fallback):
        def schedule(self, func, target, choices):
            fault = choices.pick("fault", 0, range(5))
            if fault == 1:
                os.kill(os.getpid(), signal.SIGKILL)
            time.sleep(1000 * (fault == 2))
            sch = s_tir.Schedule(func)
            sch.split(sch.get_loops(block := sch.get_sblock("Y"))[0], [None, 2 + fault])
            if fault == 3:
                sch.cache_write(block, 0, "local")
                sch.unsafe_set_dtype(block, 0, "int8")
            return sch

    func = op.permute((8, 8), "ji")
    database = ms.tune_tir(func, max_trials_global=9, space=Faulty(), timeout=6, seed=1, num_tuning_cores=1)
    records = database.get_all_tuning_records()[1:]
    errors = {r.error.split(" ")[0] for r in records if r.error}
    assert errors == {"crashed", "timed", "wrong"} and sum(not r.error for r in records) == 2
    assert_compiles_right(func, database=database)


def test_a_function_with_sampling_steps_is_a_space(pool):
    def space(sch):
        loop = sch.get_loops(sch.get_sblock("C"))[0]
        sch.split(loop, [None, sch.sample_categorical([2, 3, 4], [0.5, 0.25, 0.25])])

    database = ms.tune_tir(op.matmul(12, 8, 8), max_trials_global=20, space=space, executor=pool, seed=1)
    assert len(database) == 1 + 3


def test_a_model_is_tuned_by_its_distinct_kernels(pool):
    mod, sizes = from_source(MODEL), {"n": 16}
    assert sorted(task.weight for task in ms.extract_tasks(mod, "llvm", sizes=sizes)) == [1, 2]
    database = ms.tune_relax(mod, {}, "llvm", None, 4, 2, sizes=sizes, executor=pool)
    assert len(database) == 2 + 4
    x, w = np.random.default_rng(0).random((2, 48, 48), np.float32) / 8
    found = ms.compile_relax(database, mod, "llvm")(x[:5], w)
    np.testing.assert_allclose(found, xtir.compile(mod)(x[:5], w), rtol=1e-4)


def test_only_what_surely_beat_the_default_wins():
    def record(relative, bound, created=1, confirmed=None, **more):
        return ms.TuningRecord(
            "rules", relative=relative, bound=bound, created=created, confirmed=confirmed, **more
        )

    lucky, noisy, sure = record(0.5, 0.6), record(0.8, 1.02, confirmed=2), record(0.9, 0.95, confirmed=2)
    assert winner_of([lucky, noisy, sure]) is sure
    assert winner_of([lucky, noisy]) is None
    assert winner_of([noisy, later := record(0.7, 0.8, created=3)]) is later
    assert winner_of([record(0.5, 0.6, error="wrong")]) is None


def test_a_winner_serves_the_same_structure_on_the_same_target(tmp_path):
    database = stored(func := op.matmul(24, 40, 32), tmp_path / "t.db")
    renamed = from_source(func.script().replace('"C"', '"other"').replace("A", "X"))
    assert "T.grid(5, 5," in database.query_ir_module(renamed).script()
    assert database.query_schedule(op.matmul(24, 40, 33)) is None
    assert database.query_schedule(func, "llvm -mcpu=haswell") is None
    sources = [xtir.compile(func, schedule="default", database=d).inspect_source() for d in (None, database)]
    assert sources[0] != sources[1]


def test_the_cache_tells_databases_apart(tmp_path, monkeypatch):
    monkeypatch.setenv("XTIR_CACHE_DIR", str(tmp_path / "cache"))
    mod = from_source(MODEL.replace('"n"', "16"))
    task = max(ms.extract_tasks(mod), key=lambda task: task.weight)
    database, trace = ms.Database(), s_tir.Schedule(task.func).trace.as_json()
    before = xtir.compile(mod, database=database).inspect_source()
    database.add(database.add_task(task, 0), ms.TuningRecord("rules", "", trace, relative=0.5, bound=0.5))
    assert xtir.compile(mod, database=database).inspect_source() != before


def test_the_commands_use_and_export_a_winner(source, capsys):
    stored(op.matmul(24, 40, 32), "kernel.db", confirmed=1.0)
    assert cli.main(["tune", source, "--trials", "0", "--export", "best.mlir", "--workers", "1"]) == 0
    assert cli.main(["run", source, "--database", "kernel.db", "--check"]) == 0
    assert cli.main(["explain", source, "--database", "kernel.db"]) == 0
    assert "Tuned" in capsys.readouterr().out
    replay = [BIN / "xtir-opt", source, "-p", 'apply-schedule{script="best.mlir"}', "-t", "tvmscript"]
    assert "T.grid(5, 5," in subprocess.check_output(replay, text=True)


def trials_in(path):
    try:
        return len(ms.Database(path, create=False))
    except xtir.XtirError:
        return 0


@slow
def test_concurrent_tuners_lose_nothing_when_they_are_killed(source):
    command = [BIN / "xtir", "tune", source, "--budget", "300", "--workers", "1", "--quiet"]
    tuners = [subprocess.Popen(command, stderr=subprocess.PIPE, text=True) for _ in range(2)]
    try:
        end = time.monotonic() + 200
        while (seen := trials_in("kernel.db")) < 6 or not all(
            psutil.Process(t.pid).children() for t in tuners
        ):
            assert time.monotonic() < end and all(tuner.poll() is None for tuner in tuners)
            time.sleep(0.1)
        workers = [child for tuner in tuners for child in psutil.Process(tuner.pid).children(recursive=True)]
        tuners[0].send_signal(signal.SIGINT)
        tuners[1].kill()
        message = tuners[0].communicate(timeout=60)[1]
    finally:
        for tuner in tuners:
            tuner.kill()
    assert tuners[0].returncode == 130 and "interrupted" in message and "Traceback" not in message
    tuners[1].communicate(timeout=60)  # which ends when the last of its workers has closed the pipe
    assert workers and trials_in("kernel.db") >= seen
    assert sqlite3.connect("kernel.db").execute("PRAGMA integrity_check").fetchall() == [("ok",)]
    assert_compiles_right(op.matmul(24, 40, 32), database="kernel.db")


@slow
def test_mpi_workers_measure(source):
    command = [
        BIN / "mpiexec",
        "-n",
        "3",
        sys.executable,
        "-m",
        "mpi4py.futures",
        BIN / "xtir",
        "tune",
        source,
    ]
    done = subprocess.run([*command, "--mpi", "--trials", "3"], capture_output=True, text=True, timeout=200)
    assert done.returncode == 0, done.stderr
    assert [r.error for r in ms.Database("kernel.db").get_all_tuning_records()] == [None] * 4


def test_version_1_opens(tmp_path):
    database = ms.Database(
        shutil.copy(Path(__file__).with_name("data") / "version1.db", tmp_path), create=False
    )
    func, target = op.matmul(24, 40, 32), "llvm -mcpu=x86-64 -num-cores=2"
    assert len(database.get_top_k(func, 9, target)) == len(database) == 3
    for record in database.get_top_k(func, 9, target):
        record.trace.apply_to_schedule(sch := s_tir.Schedule(func))
        assert_compiles_right(func, sch.mod["main"])


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ("run kernel.py --database missing.db", "there is no database"),
        ("run kernel.py --database kernel.py", "cannot use the database"),
        ("tune kernel.py --database other.db", "is not a tuning database"),
        ("tune kernel.py --database future.db", "has version 99"),
        ("tune kernel.py --database no/such.db", "cannot use the database"),
        ("tune kernel.py --plot plot.txt", "ends in .png"),
        ("tune kernel.py --export kernel.py", "would overwrite kernel.py"),
        ("tune kernel.py --size n=3", "there is no symbolic size 'n'"),
        ("tune kernel.py --target cuda", "no GPU to use here"),
        ("tune model.py", "--size n=VALUE"),
        ("tune model.py --size n=3 --export one.mlir", "give --export a folder"),
    ],
)
def test_refusals(arguments, message, source, capsys):
    if "cuda" in arguments and xtir.cuda().exist:
        pytest.skip("this machine has a GPU")
    Path("model.py").write_text(MODEL)
    sqlite3.connect("other.db").execute("CREATE TABLE t (x)")
    sqlite3.connect(ms.Database("future.db").path).execute("PRAGMA user_version = 99")
    assert cli.main(arguments.split()) == 1
    assert message in capsys.readouterr().err


def test_dlight_benchmarks(tmp_path, capsys):
    func, config = op.matmul("m", 8, 4), dl.benchmark.EvaluatorConfig(1, 2)
    infos, median, _ = dl.benchmark.benchmark(func, dym_var_sample={"m": 3}, evaluator_config=config)
    assert infos == [((3, 4), "float32"), ((4, 8), "float32"), ((3, 8), "float32")] and median > 0
    rows = dl.benchmark.benchmark_prim_func(func, dym_var_sample_func=lambda _: {"m": 7}, sample_number=2)
    assert [row["InputInfo"] for row in rows] == ["m = 7"] * 2 and "WxTime(ms)" in capsys.readouterr().out
    (table,) = dl.benchmark.benchmark_relax_func(
        mod := from_source(MODEL), "main", 1, evaluator_config=config
    )
    assert sorted(row["Weight"] for row in table) == [1, 2]
    kernels, sizes = dl.benchmark.extract_all_func_info_from_relax(mod)
    assert (
        sizes == {"main": {"n": "int64"}} and (("n", 48), "float32") in [*kernels["main"].values()][0][0][0]
    )
    dl.benchmark.extract_from_relax(mod, 'a "model"\n', tmp_path)
    programs = sorted(tmp_path.glob("*.py"))
    assert len(programs) == 2 and "n = " in subprocess.check_output([sys.executable, programs[0]], text=True)
