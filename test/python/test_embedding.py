"""xtir inside other tools: stock `xdsl-opt`, and the separate compiler in examples/dense/."""

import os
import shutil
import subprocess
import sys
from pathlib import Path

from support import slow

ROOT = Path(__file__).parents[2]
BIN = os.path.dirname(sys.executable)


def run(*command, **environment):
    done = subprocess.run(command, capture_output=True, text=True, env=os.environ | environment)
    assert done.returncode == 0, done.stdout + done.stderr
    return done.stdout


def test_stock_xdsl_opt_gives_what_xtir_opt_does(tmp_path):
    run(f"{BIN}/xtir-opt", ROOT / "examples/matmul.py", "-o", source := tmp_path / "matmul.mlir")
    source.write_text(
        source.read_text().rstrip()[:-1] + (ROOT / "examples/matmul_schedule.mlir").read_text() + "}"
    )
    for passes, target, expected in [
        ("apply-schedule", "tvmscript", "T.vectorized("),
        ("apply-schedule,lower-s-tir,convert-tirx-to-scf,cse", "mlir", "scf.parallel"),
        ("apply-default-schedule", "xtir-llvm", "xtir_parallel"),
    ]:
        stock, own = (
            run(f"{BIN}/{tool}", source, "-p", passes, "-t", target) for tool in ("xdsl-opt", "xtir-opt")
        )
        assert expected in own and stock.strip() == own.strip()


@slow
def test_the_separate_compiler_installs_and_passes_its_tests(tmp_path):
    source, site = shutil.copytree(ROOT / "examples/dense", tmp_path / "dense"), tmp_path / "site"
    options = "--no-deps --no-build-isolation --no-index --disable-pip-version-check".split()
    run(sys.executable, "-m", "pip", "install", *options, "--target", site, source)
    path = os.pathsep.join([str(site / "bin"), BIN, os.environ["PATH"]])
    assert "Passed: 2" in run(f"{BIN}/lit", "-v", source / "test", PYTHONPATH=str(site), PATH=path)
    program = """
import numpy as np, xtir
from xtir.script import from_source
sch = xtir.s_tir.Schedule(from_source('''
@T.prim_func
def main(A: T.Buffer((4,), "int32")):
    for i in range(4):
        with T.sblock("A"):
            v = T.axis.spatial(4, i)
            A[v] = v
'''))
sch.dense_reverse(*sch.get_loops("A"))
xtir.s_tir.Trace.apply_json_to_schedule(sch.trace.as_json(), sch)
xtir.compile(sch.mod)["main"](a := np.zeros(4, "int32"))
print(sch.trace, a)
"""
    printed = run(sys.executable, "-c", program, PYTHONPATH=str(site))
    assert printed.count("sch.dense_reverse(") == 2 and "[0 1 2 3]" in printed
