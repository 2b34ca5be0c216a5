"""A skip hides no error."""

import os
import subprocess
import sys
from pathlib import Path

import pytest
from support import optional_module

TESTS = """
import pytest
def test_expected(): pytest.skip("it needs a GPU")
def test_unexpected(): pytest.skip("something went wrong")
@pytest.mark.skip
def test_marked(): pass
"""


def test_only_a_listed_reason_skips(tmp_path):
    (tmp_path / "test_cases.py").write_text(TESTS)
    (tmp_path / "test_module.py").write_text("import pytest\npytest.importorskip('no_such_module')\n")
    command = [sys.executable, "-m", "pytest", "-q", "-p", "skips", "--continue-on-collection-errors"]
    environment = os.environ | {"PYTHONPATH": str(Path(__file__).parent)}
    done = subprocess.run(command, cwd=tmp_path, env=environment, capture_output=True, text=True)
    assert "1 failed, 1 skipped, 2 errors" in done.stdout
    assert "does not list: something went wrong" in done.stdout


def test_a_broken_package_is_no_missing_one(tmp_path, monkeypatch):
    (tmp_path / "broken_package.py").write_text("import no_such_module\n")
    monkeypatch.syspath_prepend(tmp_path)
    with pytest.raises(ModuleNotFoundError, match="no_such_module"):
        optional_module("broken_package")
