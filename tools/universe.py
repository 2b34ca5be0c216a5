"""What xtir adds to every xDSL tool: its dialects, passes and output formats, each loaded on first use."""

from __future__ import annotations

from collections.abc import Callable
from functools import partial
from importlib import import_module
from typing import Any

from xdsl.universe import Universe

from xtir.dialects import get_all_dialects
from xtir.passes.manager import registry


def _load(module: str, name: str) -> Any:
    return getattr(import_module(f"xtir.{module}"), name)


def get_all_passes() -> dict[str, Callable[[], Any]]:
    """Pass classes by name."""
    return registry.get_all_passes() | {
        "apply-schedule": partial(_load, "schedule.core.interpreter", "ApplySchedule"),
        "apply-default-schedule": partial(_load, "schedule.dlight.apply", "ApplyTargetRules"),
        "convert-tirx-to-llvm": partial(_load, "backends.cpu.convert", "ConvertTirxToLLVM"),
        "convert-tirx-to-nvvm": partial(_load, "backends.cuda.convert", "ConvertTirxToNVVM"),
        "default-gpu-schedule": partial(_load, "schedule.dlight.gpu.default", "DefaultGPUSchedule"),
    }


UNIVERSE = Universe(
    all_dialects=get_all_dialects(),
    all_passes=get_all_passes(),
    all_targets={
        "tvmscript": partial(_load, "tools.formats", "TVMScriptFormat"),
        "ptx": partial(_load, "tools.formats", "PTXFormat"),
        "opencl": partial(_load, "tools.formats", "OpenCLFormat"),
        "upstream": partial(_load, "tools.formats", "UpstreamFormat"),
        "xtir-llvm": partial(_load, "tools.formats", "LLVMFormat"),
        "xtir-asm": partial(_load, "tools.formats", "AssemblyFormat"),
    },
)
