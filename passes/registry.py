"""Finds the passes of this package by their files, without importing them."""

from __future__ import annotations

import pkgutil
from collections.abc import Callable
from functools import partial
from importlib import import_module
from pathlib import Path
from typing import Any


def _load_named(module: str, name: str) -> Any:
    classes = (item for item in vars(import_module(module)).values() if isinstance(item, type))
    return next(kind for kind in classes if vars(kind).get("name") == name)


def get_all_passes() -> dict[str, Callable[[], Any]]:
    """Pass classes by name. The file `some_pass.py` holds the one that is named `some-pass`."""
    modules = {"lower-relax": "xtir.passes.graph_pipeline", "lower-s-tir": "xtir.passes.pipeline"}
    for folder in ("relax", "stir", "tirx", "gpu", "upstream"):
        for _, file, is_folder in pkgutil.iter_modules([str(Path(__file__).with_name(folder))]):
            if not is_folder and (folder != "upstream" or file.startswith("convert_")):
                modules[file.replace("_", "-")] = f"xtir.passes.{folder}.{file}"
    return {name: partial(_load_named, module, name) for name, module in modules.items()}
