"""The back end of `torch.compile(model, backend="xtir")`, which PyTorch finds through an entry point."""

from __future__ import annotations

import ctypes
from collections.abc import Callable, Mapping, Sequence
from functools import cache, partial
from typing import Any

import torch
from torch import fx
from torch._dynamo.backends.common import aot_autograd
from torch._functorch._aot_autograd.utils import make_boxed_func
from torch._guards import TracingContext
from torch._inductor import config as inductor_config

from xtir.backends.runtime import jit
from xtir.dialects.support.errors import XtirError, did_you_mean
from xtir.importers.torch import decompositions
from xtir.torch_backend.splitting import split

__all__ = ["compile_graph"]

_OPTIONS = ("freeze",)


@cache
def _join_threads() -> None:
    """A symbol is also sought in a library's dependencies, so this finds the OpenMP that PyTorch uses."""
    library = ctypes.CDLL(torch._C.__file__)
    if hasattr(library, "GOMP_parallel"):
        jit.use_openmp(library)


def _weights(graph_module: fx.GraphModule) -> set[fx.Node]:
    """The inputs that are parameters or buffers of a module, and that the graph does not change."""
    metadata = TracingContext.get().fw_metadata
    assert metadata is not None
    inputs = graph_module.graph.find_nodes(op="placeholder")
    if len(inputs) != len(metadata.input_info):  # tensor subclasses have been taken apart
        return set()
    unchanged = [number for number, info in enumerate(metadata.input_info) if not info.mutates_data]
    return {inputs[number] for number in set(unchanged).intersection(metadata.static_input_indices)}


def _compile_aten(graph_module: fx.GraphModule, _: Sequence[object], freeze: bool = False) -> Any:
    return make_boxed_func(split(graph_module, _weights(graph_module) if freeze else set()).forward)


def compile_graph(
    graph_module: fx.GraphModule,
    example_inputs: Sequence[object],
    *,
    options: Mapping[str, object] | None = None,
    mode: str | None = None,
) -> Callable[..., Any]:
    """`mode` has no effect. With the option `freeze`, weights become packed constants in inference."""
    options = options or {}
    for name in options:
        if name not in _OPTIONS:
            hint = did_you_mean(name, _OPTIONS) or f"; it has {', '.join(_OPTIONS)}"
            raise XtirError(f"the back end has no option {name!r}{hint}")
    _join_threads()
    freeze = bool(options.get("freeze", inductor_config.freezing))
    compiler = aot_autograd(
        fw_compiler=_compile_aten,
        inference_compiler=partial(_compile_aten, freeze=freeze),
        decompositions=decompositions(),
    )
    return compiler(graph_module, example_inputs)
