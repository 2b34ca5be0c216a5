"""A part of a PyTorch graph as a function of tensors, which is compiled at its first call."""

from __future__ import annotations

from collections.abc import Callable, Hashable, Sequence
from typing import Any

import numpy as np
import torch
from torch import fx
from torch._dynamo import config as dynamo_config

import xtir
from xtir.dialects.support.dtypes import BFLOAT16
from xtir.dialects.support.errors import XtirError, warn
from xtir.dialects.support.target import Target
from xtir.importers.torch import import_graph

Function = Callable[[Sequence[Any]], Sequence[Any]]


class _Exported:
    """`Tensor.__dlpack__` is slow, and `Tensor.numpy` forbids a later `resize_`."""

    def __init__(self, tensor: torch.Tensor) -> None:
        self._tensor = tensor

    def __dlpack__(self, **_: object) -> Any:
        return torch.to_dlpack(self._tensor)


def _stored(tensor: torch.Tensor) -> torch.Tensor:
    """The same values, contiguous and really in memory."""
    if tensor.is_neg() or tensor._is_zerotensor():
        tensor = torch.empty_like(tensor).copy_(tensor)
    return tensor.contiguous()


def _to_host(value: Any) -> Any:
    if not isinstance(value, torch.Tensor):
        return value
    if value.dtype is torch.bfloat16:
        return _to_host(value.detach().view(torch.uint16)).view(BFLOAT16.numpy)
    return np.from_dlpack(_Exported(_stored(value)))


def _from_host(value: Any) -> Any:
    if isinstance(value, int):
        return value
    if value.itemsize == 2 and value.dtype.name == "bfloat16":  # finding the name is slow
        return torch.from_numpy(value.view(np.uint16)).view(torch.bfloat16)
    return torch.from_numpy(value)


def _to_device(value: Any) -> Any:
    return _stored(value.detach()) if isinstance(value, torch.Tensor) else value


def _from_device(value: Any) -> Any:
    return value if isinstance(value, int) else torch.from_dlpack(value)


def _state(weight: torch.Tensor) -> tuple[int, int]:
    """It differs for other memory, and after an update in place that does not go through `.data`."""
    return weight.data_ptr(), 0 if weight.is_inference() else weight._version


class Part:
    """The inputs whose numbers are in `frozen` become constants.

    PyTorch uses one graph for all modules that have the same code, so there is a function for each set of
    weights. Past its `recompile_limit` sets, weights stay arguments.
    """

    def __init__(self, graph_module: fx.GraphModule, device: torch.device, frozen: Sequence[int]) -> None:
        self._graph_module = graph_module
        self._device = device
        self._frozen = frozen
        self._functions: dict[Hashable, Function] = {}
        self._weights: list[torch.Tensor] = []
        """Those that have been frozen, so that no others get their addresses."""

    def run(self, *arguments: Any) -> Sequence[Any]:
        key = tuple(_state(arguments[number]) for number in self._frozen)
        if key not in self._functions and len(self._functions) >= dynamo_config.recompile_limit:
            key = ()
        if key not in self._functions:
            weights = {number: arguments[number].detach() for number in self._frozen} if key else {}
            self._weights += weights.values()
            self._functions[key] = self._compile(weights)
        return self._functions[key](arguments)

    def _compile(self, weights: dict[int, torch.Tensor]) -> Function:
        inputs = self._graph_module.graph.find_nodes(op="placeholder")
        constants: dict[str, Any] = {inputs[number].name: weight for number, weight in weights.items()}
        passed = [number for number in range(len(inputs)) if number not in weights]
        if self._device.type == "cuda":
            target = Target.from_device(str(self._device))
            take, give = _to_device, _from_device
        else:
            target = Target({"kind": "llvm", "num-cores": torch.get_num_threads()})
            take, give = _to_host, _from_host
        try:
            function = xtir.compile(import_graph(self._graph_module, constants), target)["main"]
        except XtirError as error:
            warn(f"xtir cannot compile a part of the graph, so PyTorch runs it: {error.message}")
            return lambda arguments: list(map(_contiguous, self._graph_module(*arguments)))
        return lambda arguments: list(map(give, function(*[take(arguments[number]) for number in passed])))


def _contiguous(value: Any) -> Any:
    return value.contiguous() if isinstance(value, torch.Tensor) else value
