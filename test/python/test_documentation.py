"""Every example in README.md, docs/ and examples/ runs, and the generated references are current.

The `python` blocks of a page run in order as one program, and the `$ xtir` lines of its `console` blocks
in a shell, both in a scratch folder with a copy of examples/. A command that is shown with a line that
starts with `error:` must fail; any other must succeed.
"""

import os
import re
import runpy
import shutil
import subprocess
import sys
from importlib.util import find_spec
from pathlib import Path

import pytest
from support import slow

ROOT = Path(__file__).parents[2]
PAGES = ["README.md", *sorted(f"docs/{page.name}" for page in ROOT.glob("docs/*.md"))]
SLOW_PAGES = {
    f"docs/{name}.md" for name in "commands deployment distributed gpu onnx opencl pytorch tuning".split()
}
DOWNLOADING = {"distilgpt2.py", "minilm.py", "speak.py"}
"""test_models.py runs these."""


def blocks(page, language):
    """The line number and the text of each fenced block."""
    text = (ROOT / page).read_text()
    for match in re.finditer(rf"^( *)```{language}\n(.*?)^ *```$", text, re.MULTILINE | re.DOTALL):
        yield text.count("\n", 0, match.start(2)), re.sub(rf"(?m)^{match[1]}", "", match[2])


@pytest.fixture
def shell(tmp_path):
    shutil.copytree(ROOT / "examples", tmp_path / "examples")
    path = os.pathsep.join([os.path.dirname(sys.executable), os.environ["PATH"]])

    def run(command):
        return subprocess.run(
            ["bash", "-o", "pipefail", "-c", command],
            cwd=tmp_path,
            env=os.environ | {"PATH": path},
            stdin=subprocess.DEVNULL,
            capture_output=True,
            text=True,
            timeout=600,
        )

    return run


@pytest.mark.parametrize(
    "page",
    [
        pytest.param(page, marks=[slow] if page in SLOW_PAGES else [])
        for page in PAGES
        if any(blocks(page, "python")) or any(blocks(page, "console"))
    ],
)
def test_page(page, shell, tmp_path):
    if page == "docs/pytorch.md" and not find_spec("torch"):
        pytest.skip("torch is not installed")
    program = ""
    for line, text in blocks(page, "python"):  # padded, so that errors give the page's line numbers
        if "torch." in text and not find_spec("torch"):
            continue
        program += "\n" * (line - program.count("\n")) + text
    (tmp_path / "page.py").write_text(program)
    done = shell("python page.py")
    assert done.returncode == 0, done.stderr
    for _, text in blocks(page, "console"):
        for entry in re.split(r"(?m)^\$ ", text.replace("\\\n", ""))[1:]:
            command, _, shown = entry.partition("\n")
            if command.startswith(("xtir", "mpiexec")):
                done = shell(command)
                assert done.returncode == bool(re.search(r"(?m)^error:", shown)), f"{command}\n{done.stderr}"


@pytest.mark.parametrize(
    "name", sorted({file.name for file in ROOT.glob("examples/*") if file.is_file()} - DOWNLOADING)
)
def test_example(name, shell):
    done = shell(f"{'python' if name.endswith('.py') else 'xtir-opt'} examples/{name}")
    assert done.returncode == 0, done.stderr


def test_references_are_current():
    pages = runpy.run_path(str(ROOT / "docs/generate.py"))["pages"]()
    stored = {page.name: page.read_text() for page in ROOT.glob("docs/reference/*.md")}
    assert [name for name in pages | stored if pages.get(name) != stored.get(name)] == [], "run `make docs`"
