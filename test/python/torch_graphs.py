"""Traces a PyTorch function down to the operators that xtir imports, and runs the imported graph."""

from functools import cache

import numpy as np
import torch
from torch.fx.experimental.proxy_tensor import make_fx
from torch.utils._pytree import tree_leaves

import xtir
from xtir.dialects.support import dtypes
from xtir.importers.torch import decompositions, is_supported

table = cache(decompositions)


def traced(function, inputs, dynamic=False):
    """The second trace decomposes what the first has made functional."""
    mode = "symbolic" if dynamic else "fake"
    graph = make_fx(function, table(), tracing_mode=mode)(*inputs)
    if any(getattr(getattr(node.target, "_schema", None), "is_mutable", False) for node in graph.graph.nodes):
        graph = make_fx(torch.func.functionalize(graph), table(), tracing_mode=mode)(*inputs)
    graph.graph.eliminate_dead_code()
    return graph


def tensors(tree):
    return [leaf for leaf in tree_leaves(tree) if isinstance(leaf, torch.Tensor)]


def unsupported(graph):
    """The operators that give tensors, and would be left to PyTorch."""
    calls = [
        node for node in graph.graph.nodes if node.op == "call_function" and tensors(node.meta.get("val"))
    ]
    return sorted({str(node.target) for node in calls if not is_supported(node)})


def to_array(x):
    if not isinstance(x, torch.Tensor):
        return x
    if x.dtype is torch.bfloat16:
        return to_array(x.view(torch.int16)).view(dtypes.named("bfloat16").numpy)
    return x.detach().contiguous().numpy()


def to_tensor(x):
    if not isinstance(x, np.ndarray):
        return x
    if x.dtype.name == "bfloat16":
        return to_tensor(x.view("int16")).view(torch.bfloat16)
    return torch.from_numpy(np.array(x))


def run(module, inputs, compiled=False):
    arrays = [to_array(x) for x in inputs]
    results = xtir.compile(module)["main"](*arrays) if compiled else xtir.execute(module, *arrays)
    return [to_tensor(x) for x in results]
