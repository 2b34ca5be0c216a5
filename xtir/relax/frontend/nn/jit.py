"""A model that is compiled together with the data of its parameters."""

from __future__ import annotations

from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np

from xtir import compiler, runtime
from xtir.dialects.support.errors import ArgumentError, XtirError, did_you_mean
from xtir.relax.frontend.nn import spec
from xtir.relax.frontend.nn.exporter import INITIALIZER, Exporter
from xtir.relax.vm import VirtualMachine


def _argument(own: spec.ArgumentSpec, value: Any) -> Any:
    if isinstance(own, spec.Tuple):
        return tuple(_argument(*pair) for pair in zip(own.elements, value, strict=True))
    return (value,) if isinstance(own, spec.Int) else value


def _passed(values: list[Any], mode: str) -> list[Any]:
    if mode == "none" or not values:
        return []
    return values if mode == "plain" else [tuple(values)]


def _converter(out_format: str) -> Callable[[Any], Any]:
    if out_format == "numpy":
        return np.asarray
    if out_format != "torch":
        raise XtirError(f'out_format is "torch" or "numpy", not {out_format!r}')
    try:
        import torch
    except ImportError:
        raise XtirError('torch is not installed; pass out_format="numpy"') from None
    return torch.from_dlpack


class Model:
    """`model["forward"](x)` calls a method. The state of the effects is kept from call to call."""

    def __init__(self, exporter: Exporter, device: Any, pipeline: Any, out_format: str) -> None:
        self._convert = _converter(out_format)
        self._methods = exporter.methods
        for name, parameter in exporter.parameters:
            if parameter.data is None:
                raise XtirError(f"the parameter {name} has no data; set its `data`, or use load_state_dict")
        device = runtime.device(device)
        target = "llvm" if isinstance(device, runtime.Device) else device.kind
        is_emulated = getattr(device, "is_emulated", False)
        executable = compiler.compile(exporter.export(), target, relax_pipeline=pipeline, emulate=is_emulated)
        self.vm = VirtualMachine(executable, device)
        self.params = [runtime.tensor(parameter.data, device) for _, parameter in exporter.parameters]
        self.effects: list[Any] = list(self.vm[INITIALIZER]()) if exporter.effects else []

    def __getitem__(self, name: str) -> Callable[..., Any]:
        if name not in self._methods:
            raise KeyError(f"the spec has no method {name!r}{did_you_mean(name, self._methods)}")
        return partial(self._call, name)

    def _call(self, name: str, *arguments: object) -> Any:
        method = self._methods[name]
        if len(arguments) != len(method.arg_specs):
            raise ArgumentError(f"{name} takes {len(method.arg_specs)} arguments, not {len(arguments)}")
        state = _passed(self.effects, method.effect_mode)
        given = map(_argument, method.arg_specs, arguments)
        result = self.vm[name](*given, *state, *_passed(self.params, method.param_mode))
        if state:
            result, effects = result
            self.effects = list(effects)
        return self._converted(result)

    def _converted(self, result: Any) -> Any:
        if isinstance(result, tuple):
            return [self._converted(field) for field in result]
        return result if isinstance(result, int) else self._convert(result)
