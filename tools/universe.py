"""What xtir adds to every xDSL tool: its dialects, passes and output formats, each loaded on first use."""

from __future__ import annotations

import pkgutil
import re
from collections.abc import Callable
from functools import partial
from importlib import import_module
from typing import Any

from xdsl.universe import Universe

from xtir.dialects import get_all_dialects


def _load(module: str, name: str) -> Any:
    return getattr(import_module(f"xtir.{module}"), name)


def get_all_passes() -> dict[str, Callable[[], Any]]:
    """Pass classes by name. The file `some_pass.py` holds the class `SomePass`, named `some-pass`."""
    passes: dict[str, Callable[[], Any]] = {
        "apply-schedule": partial(_load, "schedule.interpreter", "ApplySchedule"),
        "apply-default-schedule": partial(_load, "schedule.dlight.apply", "ApplyTargetRules"),
        "lower-relax": partial(_load, "passes.graph_pipeline", "LowerRelax"),
        "lower-s-tir": partial(_load, "passes.pipeline", "LowerSTir"),
        "convert-tirx-to-llvm": partial(_load, "backends.llvm.convert", "ConvertTirxToLLVM"),
    }
    for package in ("passes.relax", "passes.stir", "passes.tirx"):
        for _, file, _ in pkgutil.iter_modules(import_module(f"xtir.{package}").__path__):
            passes[file.replace("_", "-")] = partial(
                _load, f"{package}.{file}", re.sub(r"Tir(?![a-z])", "TIR", file.title()).replace("_", "")
            )
    return passes


UNIVERSE = Universe(
    all_dialects=get_all_dialects(),
    all_passes=get_all_passes(),
    all_targets={
        "tvmscript": partial(_load, "tools.formats", "TVMScriptFormat"),
        "xtir-llvm": partial(_load, "tools.formats", "LLVMFormat"),
        "xtir-asm": partial(_load, "tools.formats", "AssemblyFormat"),
    },
)
