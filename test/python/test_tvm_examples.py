"""The programs of examples/tvm/ check their own results. Under TVM they print what they print under xtir."""

import contextlib
import io
import re
import runpy
import subprocess
import sys
from functools import cache
from pathlib import Path

import pytest
from support import optional_module

EXAMPLES = sorted((Path(__file__).parents[2] / "examples/tvm").glob("*.py"))
each_example = pytest.mark.parametrize("path", EXAMPLES, ids=lambda path: path.stem)


@cache
def output_of(path):
    with contextlib.redirect_stdout(io.StringIO()) as output:
        runpy.run_path(str(path))
    return output.getvalue()


@each_example
def test_under_xtir(path):
    assert output_of(path)


@each_example
def test_under_tvm(path, tmp_path):
    optional_module("tvm")
    ported = re.sub(r"(?m)^(from|import) xtir\b", r"\1 tvm", path.read_text())
    assert "xtir" not in ported
    (tmp_path / "ported.py").write_text(ported)
    done = subprocess.run(
        [sys.executable, "ported.py"], cwd=tmp_path, capture_output=True, text=True, timeout=300
    )
    assert done.returncode == 0, done.stderr
    assert done.stdout == output_of(path)
