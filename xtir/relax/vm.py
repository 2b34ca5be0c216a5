"""TVM's way to compile and call a model. There is no virtual machine: a call runs native code."""

from __future__ import annotations

from collections.abc import Callable
from functools import partial
from typing import Any

from xtir.backends.runtime.executable import Executable, Timing, timer
from xtir.compiler import compile
from xtir.dialects.support.errors import XtirError
from xtir.dialects.support.target import TargetLike
from xtir.passes.manager.module import BaseFunc, IRModule


def build(
    mod: IRModule | BaseFunc, target: TargetLike | None = None, *, exec_mode: str = "compiled", **options: Any
) -> Executable:
    """`xtir.compile`. The host code is compiled, whatever `exec_mode` says."""
    return compile(mod, target, **options)


class VirtualMachine:
    """`vm["main"](x)` is `executable["main"](x)`."""

    def __init__(self, rt_mod: Any, device: object = None, memory_cfg: object = None) -> None:
        devices = device if isinstance(device, list | tuple) else [device]
        for gpu in devices:
            if hasattr(rt_mod, "on") and getattr(gpu, "kind", None) == rt_mod.device.kind:
                rt_mod = rt_mod.on(gpu)
        self._executable = rt_mod
        self._saved: dict[str, Callable[[], Any]] = {}
        self._inputs: dict[str, Callable[[], Any]] = {}
        self._outputs: dict[str, Any] = {}

    def __getitem__(self, name: str) -> Any:
        return self._saved[name] if name in self._saved else self._executable[name]

    def save_function(self, func_name: str, saved_name: str, *args: object, **kwargs: object) -> None:
        """Make `vm[saved_name]()` a call with these arguments."""
        kwargs.pop("include_return", None)
        self._saved[saved_name] = partial(self[func_name], *args, **kwargs)

    def set_input(self, func_name: str, *args: object, **kwargs: object) -> None:
        self._inputs[func_name] = partial(self[func_name], *args, **kwargs)

    def invoke_stateful(self, func_name: str) -> None:
        if func_name not in self._inputs:
            raise XtirError(f"{func_name} has no inputs yet; call set_input first")
        self._outputs[func_name] = self._inputs[func_name]()

    def get_outputs(self, func_name: str) -> Any:
        if func_name not in self._outputs:
            raise XtirError(f"{func_name} has no outputs yet; call invoke_stateful first")
        return self._outputs[func_name]

    def time_evaluator(
        self, func_name: str, dev: object = None, number: int = 10, repeat: int = 1, min_repeat_ms: float = 0
    ) -> Callable[..., Timing]:
        function = self.invoke_stateful if func_name == "invoke_stateful" else self[func_name]
        return timer(function, self._executable.wait, number, repeat, min_repeat_ms)
