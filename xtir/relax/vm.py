"""TVM's way to compile and call a model. There is no virtual machine: a call runs native code."""

from __future__ import annotations

from typing import Any

from xtir.backends.runtime.executable import Executable
from xtir.compiler import compile
from xtir.dialects.support.target import TargetLike
from xtir.passes.manager.module import BaseFunc, IRModule


def build(mod: IRModule | BaseFunc, target: TargetLike | None = None, **options: Any) -> Executable:
    """`xtir.compile`."""
    return compile(mod, target, **options)


class VirtualMachine:
    """`vm["main"](x)` is `executable["main"](x)`."""

    def __init__(self, rt_mod: Any, device: object = None, memory_cfg: object = None) -> None:
        devices = device if isinstance(device, list | tuple) else [device]
        for gpu in devices:
            if hasattr(rt_mod, "on") and getattr(gpu, "kind", None) == rt_mod.device.kind:
                rt_mod = rt_mod.on(gpu)
        self._executable = rt_mod
        self.time_evaluator = rt_mod.time_evaluator

    def __getitem__(self, name: str) -> Any:
        return self._executable[name]
