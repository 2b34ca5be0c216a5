"""Finds the passes of xtir by their files, without importing them."""

from __future__ import annotations

import pkgutil
from collections.abc import Callable
from functools import partial
from importlib import import_module
from pathlib import Path

from xdsl.passes import ModulePass

_FOLDERS = ("relax", "dist", "stir", "tirx", "cpu", "gpu", "optional", "upstream")
_PIPELINES = {"lower-relax": "xtir.passes.graph_pipeline", "lower-s-tir": "xtir.passes.pipeline"}


def _load_named(module: str, name: str) -> type[ModulePass]:
    for item in vars(import_module(module)).values():
        if isinstance(item, type) and issubclass(item, ModulePass) and vars(item).get("name") == name:
            return item
    raise LookupError(f"{module} has no pass named {name}")


def _holds_pass(folder: str, found: pkgutil.ModuleInfo) -> bool:
    """What the passes of a folder share is in a package inside it."""
    if found.ispkg or found.name == "pipeline":
        return False
    return folder != "upstream" or found.name.startswith("convert_")


def get_all_passes() -> dict[str, Callable[[], type[ModulePass]]]:
    """Pass classes by name. The file `some_pass.py` holds the one that is named `some-pass`."""
    modules = dict(_PIPELINES)
    for folder in _FOLDERS:
        for found in pkgutil.iter_modules([str(Path(__file__).parents[1] / folder)]):
            if _holds_pass(folder, found):
                modules[found.name.replace("_", "-")] = f"xtir.passes.{folder}.{found.name}"
    return {name: partial(_load_named, module, name) for name, module in modules.items()}
