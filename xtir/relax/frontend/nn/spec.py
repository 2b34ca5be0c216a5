"""Says which methods of a model to export, and the types of their arguments."""

from __future__ import annotations

import inspect
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

from xtir.dialects.support.errors import ScriptError, did_you_mean

_MODES = ("plain", "packed", "none")


@dataclass
class Int:
    """A symbolic size, named after its argument. A caller passes it as a shape of one extent."""


@dataclass
class Tensor:
    """An extent may be the name of a symbolic size."""

    shape: Sequence[int | str]
    dtype: str


@dataclass
class Tuple:
    name: str
    elements: Sequence[ArgumentSpec]


ArgumentSpec = Int | Tensor | Tuple


def _argument(given: object, name: str) -> ArgumentSpec:
    if given is int or given is Int:
        return Int()
    if isinstance(given, list | tuple):
        given = Tuple(name, given)
    if isinstance(given, Tuple):
        elements = [_argument(item, f"{name}_{number}") for number, item in enumerate(given.elements)]
        return Tuple(name, tuple(elements) if isinstance(given.elements, tuple) else elements)
    if not isinstance(given, Int | Tensor):
        raise ScriptError(f"the spec of {name} is a spec.Tensor, int, or a list of those; not {given!r}")
    return given


@dataclass
class MethodSpec:
    """The parameters and the effects are each passed "plain", "packed" in one tuple, or not at all."""

    method: Callable[..., Any]
    arg_names: Sequence[str]
    arg_specs: Sequence[ArgumentSpec]
    param_mode: str = "plain"
    effect_mode: str = "plain"

    def __post_init__(self) -> None:
        for key in ("param_mode", "effect_mode"):
            if getattr(self, key) not in _MODES:
                raise ScriptError(f'{key} is "plain", "packed" or "none", not {getattr(self, key)!r}')

    @staticmethod
    def from_raw(spec: MethodSpec | Mapping[str, Any], method: Callable[..., Any]) -> MethodSpec:
        """From a spec for each argument by name, and the modes under "$". The method gives the order."""
        if isinstance(spec, MethodSpec):
            return spec
        parameters = inspect.signature(method).parameters
        name = getattr(method, "__name__", "the method")
        for key in spec.keys() - parameters.keys() - {"$"}:
            raise ScriptError(f"{name} has no argument {key}{did_you_mean(key, parameters)}")
        for key, parameter in parameters.items():
            is_variadic = parameter.kind in (parameter.VAR_POSITIONAL, parameter.VAR_KEYWORD)
            if key not in spec and parameter.default is parameter.empty and not is_variadic:
                raise ScriptError(f"the spec of {name} lacks its argument {key}")
        names = [key for key in parameters if key in spec]
        modes = spec.get("$", {})
        specs = [_argument(spec[key], key) for key in names]
        return MethodSpec(
            method, names, specs, modes.get("param_mode", "plain"), modes.get("effect_mode", "plain")
        )


@dataclass
class ModuleSpec:
    module: Any
    method_names: Sequence[str]
    method_specs: Sequence[MethodSpec]

    @staticmethod
    def from_raw(spec: ModuleSpec | Mapping[str, Any], module: Any) -> ModuleSpec:
        """From the spec of each method, by name."""
        if isinstance(spec, ModuleSpec):
            return spec
        for name in spec:
            if not callable(getattr(module, name, None)):
                raise ScriptError(
                    f"{type(module).__name__} has no method {name}{did_you_mean(name, dir(module))}"
                )
        specs = [MethodSpec.from_raw(own, getattr(module, name)) for name, own in spec.items()]
        return ModuleSpec(module, list(spec), specs)
