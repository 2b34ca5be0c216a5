"""The benchmarks run and check their results. Their times mean nothing here."""

import subprocess
import sys
from pathlib import Path

from support import slow

RUN = Path(__file__).parents[2] / "benchmarks/run.py"


def test_xtir_and_numpy_are_right_on_every_operator():
    names = [
        "33x31x35",
        "301x203x97",
        "96x17",
        "257x1023",
        "17->33",
        "1x50257",
        "rms_norm 1x",
        "7x13",
        "50000x3",
    ]
    options = ["--suite", "shapes", "--only", "|".join(names), "--engines", "xtir,numpy", "--rounds", "1"]
    done = subprocess.run([sys.executable, RUN, *options], capture_output=True, text=True)
    assert done.returncode == 0, done.stderr
    assert f"over {len(names)} workloads: geometric mean" in done.stdout


@slow
def test_the_gpu_benchmark_is_right_on_the_gpu_executor():
    done = subprocess.run(
        [sys.executable, RUN.with_name("gpu.py"), "--emulate"], capture_output=True, text=True
    )
    assert done.returncode == 0, done.stderr
    assert len(done.stdout.splitlines()) == 15 and "FAILED" not in done.stdout
