"""Sharded functions on real MPI ranks."""

import os
import re
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
from support import slow

BIN, HERE = Path(sys.executable).parent, Path(__file__).parent
EXAMPLES = HERE.parents[1] / "examples"
WEIGHTED = """
from xtir.script import relax as R

@R.function
def main(x: R.Tensor((2, 2), "float32")):
    w = R.dist.annotate_sharding(R.const([[1.0, 2.0], [3.0, 4.0]]), R.device_mesh((2,)), "S[0]")
    return R.matmul(x, w)
"""


def job(ranks, *command, **options):
    launcher = [BIN / "mpiexec", "-n", str(ranks)] if ranks else []
    return subprocess.run(
        [*launcher, *command],
        stdin=subprocess.DEVNULL,
        capture_output=True,
        text=True,
        timeout=200,
        **options,
    )


def xtir_run(ranks, *arguments, **options):
    return job(ranks, BIN / "xtir", "run", *arguments, **options)


def script(ranks, *names):
    return job(
        ranks, sys.executable, HERE / "mpi_ranks.py", *names, env=os.environ | {"XTIR_NUM_THREADS": "1"}
    )


@pytest.mark.parametrize(
    ("name", "ranks", "sent"),
    [
        ("tensor_parallel", 2, 2 * 2 * 5 * 64 * 4),
        pytest.param("data_parallel", 2, 0, marks=slow),
        pytest.param("mesh_parallel", 4, 2 * 5 * 64 * 4, marks=slow),
    ],
)
def test_a_transformer_block_gives_the_single_process_result(name, ranks, sent, tmp_path):
    text = (EXAMPLES / f"{name}.py").read_text()
    (tmp_path / "single.py").write_text(re.sub(r'R\.DTensor(.*), "mesh\[0\]", "[^"]*"', r"R.Tensor\1", text))
    shapes = {"x": (2, 5, 64), "w1": (64, 256), "b1": (256,), "w2": (256, 64)}
    shapes |= dict.fromkeys(["wq", "wk", "wv", "wo"], (64, 64))
    shapes |= dict.fromkeys(["scale1", "shift1", "scale2", "shift2"], (64,))
    random = np.random.default_rng(0)
    inputs = {key: random.normal(size=shape).astype("float32") for key, shape in shapes.items()}
    np.savez_compressed(tmp_path / "in.npz", **inputs | {"w1": np.asfortranarray(inputs["w1"])})
    alone = xtir_run(0, "single.py", "--inputs", "in.npz", "--output", "single.npz", cwd=tmp_path)
    assert alone.returncode == 0, alone.stderr
    done = xtir_run(
        ranks, EXAMPLES / f"{name}.py", "--inputs", "in.npz", "--output", "out.npz", "--check", cwd=tmp_path
    )
    assert done.returncode == 0, done.stderr
    assert done.stdout.count("check    passed") == 1 and f"sends    {sent:,} bytes" in done.stdout
    expected, found = (np.load(tmp_path / file)["output"] for file in ("single.npz", "out.npz"))
    assert np.linalg.norm(found - expected) <= 1e-5 * np.linalg.norm(expected)


@pytest.mark.parametrize(
    ("ranks", "names"),
    [
        pytest.param(4, ["programs", "copies"], marks=slow),
        (2, ["collectives", "weights", "mistakes", "own_tensors"]),
    ],
)
def test_from_python(ranks, names):
    done = script(ranks, *names)
    assert (done.returncode, done.stdout.count("finished")) == (0, ranks), done.stderr


@pytest.mark.parametrize(
    ("name", "words"),
    [("exception", "rank 1 failed: it has exited"), ("bounds", "rank 1 failed: index 9 is out of")],
)
def test_a_failing_rank_ends_the_job(name, words):
    done = script(2, name)
    assert done.returncode != 0 and words in done.stderr and "finished" not in done.stdout, done.stderr


@pytest.mark.parametrize("ranks", [0, 3])
def test_a_rank_count_that_does_not_fit_is_refused(ranks):
    done = xtir_run(ranks, EXAMPLES / "data_parallel.py")
    assert done.returncode == 1 and "needs 2 ranks" in done.stderr and "Traceback" not in done.stderr


@slow
def test_a_rank_that_cannot_read_its_file_ends_the_job():
    done = job(
        1, BIN / "xtir", "run", EXAMPLES / "data_parallel.py", ":", "-n", "1", BIN / "xtir", "run", "none.py"
    )
    assert done.returncode != 0 and "none.py" in done.stderr and "Traceback" not in done.stderr


def test_each_rank_loads_its_own_artifact(tmp_path):
    (tmp_path / "m.py").write_text(WEIGHTED)
    assert "put {rank} in the name" in job(0, BIN / "xtir", "compile", "m.py", cwd=tmp_path).stderr
    assert job(0, BIN / "xtir", "compile", "m.py", "-o", "m{rank}.xtir", cwd=tmp_path).returncode == 0
    np.savez(tmp_path / "in.npz", x=np.array([[1, 0], [1, 1]], "float32"))
    done = xtir_run(2, "m{rank}.xtir", "--inputs", "in.npz", "--output", "out.npz", cwd=tmp_path)
    assert done.returncode == 0, done.stderr
    assert np.load(tmp_path / "out.npz")["output"].tolist() == [[1, 2], [4, 6]]
    assert "compiled for rank 0, but this is rank 1" in xtir_run(2, "m0.xtir", cwd=tmp_path).stderr
