"""A folder imports only those below it, and no module imports itself by way of others."""

import ast
import subprocess
import sys
from graphlib import CycleError, TopologicalSorter
from importlib.util import resolve_name
from pathlib import Path

import pytest

ROOT = Path(__file__).parents[2]
LEVELS = {
    "dialects": 0,
    "passes": 1,
    "script": 2,
    "schedule": 3,
    "backends": 3,
    "importers": 3,
    "xtir": 4,
    "tools": 5,
}
FOLDERS_BELOW = {
    "xtir.dialects.support": ("xtir.dialects.support",),
    "xtir.passes.analysis": ("xtir.dialects", "xtir.passes.analysis"),
    "xtir.passes.manager": ("xtir.dialects", "xtir.passes.manager"),
    "xtir.backends.runtime": (
        "xtir.dialects",
        "xtir.backends.runtime",
        "xtir.backends.llvm.machine",
        "xtir.backends.llvm.abi",
        "xtir.backends.llvm.needs",
        "xtir.backends.llvm.program",
    ),
}
"""The folders that may import less than their layer may."""


def is_declared_exception(importer, imported):
    """`IRModule.script()` and `Function.params` reach up to the front end when they are called."""
    return importer == "xtir.passes.manager.module" and imported.startswith("xtir.script.")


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
    top = module.partition(".")[0]
    if top != "xtir":
        return layer in ("backends", "dialects") if top == "llvmlite" else top not in LEVELS
    used = layer_of(module)
    return used == layer or LEVELS[used] < LEVELS[layer]


@pytest.fixture(scope="module")
def sources():
    """The text and the package of each module, by its name."""
    found = {}
    for layer in LEVELS:
        for file in (ROOT / layer).rglob("*.py"):
            if not file.resolve().is_relative_to(ROOT.resolve() / layer):
                continue
            folders = file.parent.relative_to(ROOT).parts
            package = ".".join(folders if layer == "xtir" else ["xtir", *folders])
            name = package if file.stem == "__init__" else f"{package}.{file.stem}"
            found[name] = (file.read_text(), package)
    return found


@pytest.fixture(scope="module")
def imported(sources):
    return imported_by_each(sources)


def imported_by_each(sources):
    return {
        name: {other for other in imports(*source) if not is_declared_exception(name, other)}
        for name, source in sources.items()
    }


def layer_of(module):
    folder = module.partition(".")[2].partition(".")[0]
    return folder if folder in LEVELS else "xtir"


def find_cycle(imported):
    def module_of(name):
        while name and name not in imported:
            name = name.rpartition(".")[0]
        return name

    graph = {name: {module_of(other) for other in others} - {name} for name, others in imported.items()}
    try:
        TopologicalSorter(graph).prepare()
    except CycleError as error:
        return error.args[1]
    return None


def test_imports_point_down(imported):
    assert {layer_of(name) for name in imported} == set(LEVELS)
    wrong = []
    for name, others in imported.items():
        wrong += [f"{name} imports {other}" for other in others if not allowed(layer_of(name), other)]
    assert wrong == []


@pytest.mark.parametrize("folder", FOLDERS_BELOW)
def test_the_lowest_folders_stand_alone(imported, folder):
    used = {other for name, others in imported.items() if name.startswith(folder) for other in others}
    assert used
    assert [
        name for name in used if name.startswith("xtir") and not name.startswith(FOLDERS_BELOW[folder])
    ] == []


def test_no_import_closes_a_cycle(imported):
    assert find_cycle(imported) is None


@pytest.mark.parametrize(
    "text",
    [
        "import xtir.a",
        "def f():\n    from xtir.a import name",
        "if TYPE_CHECKING:\n    from . import a",
        "def f():\n    return import_module('xtir.a')",
    ],
)
def test_a_lazy_import_hides_no_cycle(text):
    sources = {"xtir.a": ("from xtir.b import f", "xtir"), "xtir.b": (text, "xtir")}
    assert set(find_cycle(imported_by_each(sources))) == {"xtir.a", "xtir.b"}


@pytest.mark.parametrize(
    ("layer", "text"),
    [
        ("dialects", "def f():\n    from xtir.script import module"),
        ("passes", "from xtir import compile"),
        ("passes", "import llvmlite.binding"),
        ("passes", "from xtir.script import tirx"),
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
