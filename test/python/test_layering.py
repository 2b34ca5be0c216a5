"""A folder imports only those below it."""

import ast
import subprocess
import sys
from importlib.util import resolve_name
from pathlib import Path

import pytest

ROOT = Path(__file__).parents[2]
LEVELS = {
    "dialects": 0,
    "script": 1,
    "passes": 2,
    "schedule": 3,
    "backends": 3,
    "importers": 3,
    "xtir": 4,
    "tools": 5,
}


def imports(text, package):
    """The modules that some source imports, anywhere in it, or names as a literal to `import_module`."""
    for node in ast.walk(ast.parse(text)):
        match node:
            case ast.Import():
                yield from (alias.name for alias in node.names)
            case ast.ImportFrom():
                base = resolve_name("." * node.level + (node.module or ""), package)
                yield from (f"{base}.{alias.name}" for alias in node.names)
            case ast.Call(
                func=ast.Name("import_module") | ast.Attribute(attr="import_module"), args=[name, *_]
            ):
                start = name.values[0] if isinstance(name, ast.JoinedStr) else name
                if isinstance(start, ast.Constant) and start.value != "xtir.":
                    yield start.value


def allowed(layer, module):
    top, _, rest = module.partition(".")
    if top != "xtir":
        return layer in ("backends", "dialects") if top == "llvmlite" else top not in LEVELS
    used = folder if (folder := rest.partition(".")[0]) in LEVELS else "xtir"
    return used == layer or LEVELS[used] < LEVELS[layer]


@pytest.mark.parametrize("layer", LEVELS)
def test_imports_point_down(layer):
    files = [
        file for file in (ROOT / layer).rglob("*.py") if file.resolve().is_relative_to(ROOT.resolve() / layer)
    ]
    assert files
    wrong = []
    for file in files:
        package = ".".join(["xtir", *file.parent.relative_to(ROOT).parts[layer == "xtir" :]])
        modules = imports(file.read_text(), package)
        wrong += [f"{file.relative_to(ROOT)} imports {name}" for name in modules if not allowed(layer, name)]
    assert wrong == []


@pytest.mark.parametrize(
    ("layer", "text"),
    [
        ("dialects", "def f():\n    from xtir.script import module"),
        ("passes", "from xtir import compile"),
        ("passes", "import llvmlite.binding"),
        ("schedule", "from ..backends import llvm"),
        ("backends", "import_module(f'xtir.schedule.{name}')"),
        ("xtir", "from xtir import tools"),
        ("tools", "import dialects"),
    ],
)
def test_the_check_sees_every_kind_of_import(layer, text):
    assert not all(allowed(layer, name) for name in imports(text, f"xtir.{layer}"))


def test_dialects_load_nothing_above_them():
    code = """
import importlib, pkgutil, sys, xtir.dialects
for module in pkgutil.walk_packages(xtir.dialects.__path__, "xtir.dialects."):
    importlib.import_module(module.name)
print(*sys.modules)
"""
    loaded = subprocess.check_output([sys.executable, "-c", code], text=True).split()
    assert "xtir.dialects.stir" in loaded and "llvmlite" not in loaded
    assert {name.split(".")[1] for name in loaded if name.startswith("xtir.")} == {"dialects"}
