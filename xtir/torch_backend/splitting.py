"""Cuts a graph into parts that xtir compiles, and leaves the nodes between them to PyTorch.

Every tensor outside a part has the strides that it was traced with. So a view that is seen outside is made
there, and a part takes and gives each tensor with its axes in the order of memory.
"""

from __future__ import annotations

import operator
from collections.abc import Collection, Sequence
from typing import Any

import torch
from torch import fx
from torch.utils._pytree import tree_leaves

from xtir.dialects.support.errors import warn
from xtir.importers.torch import is_supported
from xtir.importers.torch.call import traced
from xtir.torch_backend.layouts import is_dense, memory_order
from xtir.torch_backend.parts import Part

_PERMUTE = torch.ops.aten.permute.default
_DEVICES = ("cpu", "cuda")


def _tensors(value: object) -> list[torch.Tensor]:
    return [leaf for leaf in tree_leaves(value) if isinstance(leaf, torch.Tensor)]


def _source(node: fx.Node) -> fx.Node:
    return _source(node.all_input_nodes[0]) if node.target is operator.getitem else node


def _is_view(node: fx.Node) -> bool:
    return getattr(_source(node).target, "is_view", False)


def _devices(node: fx.Node) -> set[torch.device]:
    return {tensor.device for tensor in _tensors(traced([node, node.all_input_nodes]))}


def _is_cheap(node: fx.Node) -> bool:
    """Whether it is a view or computes a size, so that it can be repeated wherever it is needed."""
    return (
        node.op == "call_function"
        and (_is_view(node) or isinstance(traced(node), torch.SymInt))
        and (not node.meta.get("unbacked_bindings"))
    )


def _can_be_compiled(node: fx.Node) -> bool:
    if not is_supported(node) or any(device.type not in _DEVICES for device in _devices(node)):
        return False
    return _is_view(node) or all(map(is_dense, _tensors(traced(_source(node)))))


def _permuted(node: fx.Node, order: Sequence[int]) -> fx.Node:
    if list(order) == sorted(order):
        return node
    result = node.graph.call_function(_PERMUTE, (node, list(order)))
    result.meta["val"] = traced(node).permute(order)
    return result


def _order(node: fx.Node) -> list[int]:
    return memory_order(value) if isinstance(value := traced(node), torch.Tensor) else []


def _inverse(order: Sequence[int]) -> list[int]:
    return sorted(range(len(order)), key=order.__getitem__)


class _Scope:
    """A graph that is being built. A cheap node is copied into it when it is first read."""

    def __init__(self, repeated: Collection[fx.Node]) -> None:
        self.graph = fx.Graph()
        self.copies: dict[fx.Node, fx.Node] = {}
        self._repeated = repeated

    def read(self, node: fx.Node) -> fx.Node:
        if node not in self.copies:
            self.copies[node] = self.copy(node) if node in self._repeated else self.receive(node)
        return self.copies[node]

    def copy(self, node: fx.Node) -> fx.Node:
        self.copies[node] = self.graph.node_copy(node, self.read)
        return self.copies[node]

    def receive(self, node: fx.Node) -> fx.Node:
        """The value of a node that another graph computes."""
        raise KeyError(node)


class _PartScope(_Scope):
    def __init__(self, repeated: Collection[fx.Node]) -> None:
        super().__init__(repeated)
        self.inputs: dict[fx.Node, fx.Node] = {}
        """The placeholder for each node that is read from outside."""

    def receive(self, node: fx.Node) -> fx.Node:
        order, value = _order(node), traced(node)
        last = next(reversed(self.inputs.values()), None)
        with self.graph.inserting_after(last) if last else self.graph.inserting_before():
            self.inputs[node] = placeholder = self.graph.placeholder(node.name)
        placeholder.meta["val"] = value if order == sorted(order) else value.permute(order)
        return _permuted(placeholder, _inverse(order))


class _Splitter:
    def __init__(self, graph_module: fx.GraphModule, weights: Collection[fx.Node]) -> None:
        self._root = graph_module
        self._weights = weights
        self._nodes = list(graph_module.graph.nodes)
        self._compiled = set(filter(_can_be_compiled, self._nodes))
        self._repeated = set(filter(_is_cheap, self._compiled))
        self._outer = _Scope(self._repeated)

    def split(self) -> fx.GraphModule:
        """A part grows until PyTorch needs one of its values, or another device comes."""
        run: list[fx.Node] = []
        pending: set[fx.Node] = set()
        devices: set[torch.device] = set()
        for node in self._nodes:
            reads_pending = not pending.isdisjoint(node.all_input_nodes)
            if node in self._repeated:
                if reads_pending:
                    pending.add(node)
                continue
            is_compiled = node in self._compiled
            if is_compiled:
                ends_run = len(devices | _devices(node)) > 1
            else:
                ends_run = reads_pending or node.op == "output"
            if run and ends_run:
                self._call_part(run)
                run, pending, devices = [], set(), set()
            if is_compiled:
                run.append(node)
                pending.add(node)
                devices |= _devices(node)
            else:
                self._outer.copy(node)
        return fx.GraphModule(self._root, self._outer.graph)

    def left_to_pytorch(self) -> list[str]:
        """The operators that compute tensors, and are not compiled."""
        calls = [node for node in self._nodes if node.op == "call_function" and node not in self._compiled]
        sources = [_source(node) for node in calls if _tensors(traced(node)) and not _is_view(node)]
        return sorted({str(node.target) for node in sources})

    def _escapes(self, node: fx.Node, run: Collection[fx.Node]) -> bool:
        return any(
            self._escapes(user, run) if user in self._repeated else user not in run for user in node.users
        )

    def _call_part(self, run: Sequence[fx.Node]) -> None:
        members = set(run)
        outputs = [node for node in run if self._escapes(node, members)]
        scope = _PartScope(self._repeated)
        for node in run:
            scope.copy(node)
        scope.graph.output([_permuted(scope.copies[node], _order(node)) for node in outputs])

        frozen = [
            number
            for number, node in enumerate(scope.inputs)
            if node in self._weights or node.op == "get_attr"
        ]
        device = next((device for node in run for device in _devices(node)), torch.device("cpu"))
        part = Part(fx.GraphModule(torch.nn.Module(), scope.graph), device, frozen)
        graph = self._outer.graph
        arguments = [_permuted(self._outer.read(node), _order(node)) for node in scope.inputs]
        call = graph.call_function(part.run, tuple(arguments))
        for number, node in enumerate(outputs):
            order, value = _order(node), traced(node)
            result = graph.call_function(operator.getitem, (call, number))
            result.meta["val"] = value if order == sorted(order) else value.permute(order)
            self._outer.copies[node] = _permuted(result, _inverse(order))


def split(graph_module: fx.GraphModule, weights: Collection[fx.Node]) -> Any:
    """A module that computes the same as a functional ATen graph. `weights` are inputs to be frozen."""
    splitter = _Splitter(graph_module, weights)
    if names := splitter.left_to_pytorch():
        warn(f"PyTorch runs these between the parts that xtir compiles: {', '.join(names)}")
    return splitter.split()
