"""The wheel holds the symlinked folders, and installs as the one package `xtir`."""

import shutil
import subprocess
import sys
import zipfile
from pathlib import Path

import xtir

ROOT = Path(__file__).parents[2]
FOLDERS = ["dialects", "script", "passes", "schedule", "backends", "importers", "tools"]


def test_wheel_from_sdist(tmp_path):
    source = tmp_path / "source"
    for folder in ["xtir", *FOLDERS]:
        shutil.copytree(ROOT / folder, source / folder, True, shutil.ignore_patterns("__pycache__"))
    for file in ["pyproject.toml", "README.md"]:
        shutil.copy(ROOT / file, source)
    files = [path for folder in FOLDERS for path in (source / folder).rglob("*") if path.is_file()]
    expected = {f"xtir/{path.relative_to(source)}" for path in files}
    assert "xtir/backends/runtime/threads.ll" in expected

    command = [sys.executable, "-m", "build", "--no-isolation", "-o", str(tmp_path), str(source)]
    built = subprocess.run(command, capture_output=True, text=True, cwd=tmp_path)
    assert built.returncode == 0, built.stdout + built.stderr
    (path,) = tmp_path.glob("*.whl")
    with zipfile.ZipFile(path) as wheel:
        names = set(wheel.namelist())
        wheel.extractall(tmp_path / "site")
    assert (expected | {"xtir/py.typed", "xtir/s_tir/__init__.py"}) - names == set()
    assert {name.split("/")[0] for name in names} == {"xtir", f"xtir-{xtir.__version__}.dist-info"}

    code = "import sys, xtir.tools.cli as cli; print(cli.__file__); sys.exit(cli.main())"
    command = [sys.executable, "-c", code, "run", str(ROOT / "test/tools/Inputs/row_sums.py"), "--check"]
    printed = subprocess.check_output(command, text=True, cwd=tmp_path / "site")
    assert "site/xtir/tools/cli.py" in printed and "passed" in printed
