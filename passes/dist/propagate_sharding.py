"""Gives every tensor of a function on a mesh its placement."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

from xdsl.dialects.builtin import FunctionType
from xdsl.ir import Operation, SSAValue

from xtir.dialects.core import edits
from xtir.dialects import relax
from xtir.dialects.kernels.emitter import Emitter
from xtir.dialects.support.errors import XtirError
from xtir.dialects.support.names import name_of
from xtir.dialects.relax import distributed, types
from xtir.dialects.relax.meshes import Mesh, Sharding
from xtir.dialects.kernels.rewriting import erase, find, replace_value
from xtir.passes.dist.support.base import MeshPass
from xtir.passes.dist.support.placing import Node, Placer, tensors
from xtir.passes.relax.support.graphs import Graphs
from xtir.passes.relax.inline_functions import InlineFunctions


class _Rewrite:
    def __init__(self, placer: Placer) -> None:
        self.placer = placer
        self.moved: dict[tuple[SSAValue, Sharding], Operation] = {}

    def retype(self, value: SSAValue, shardings: list[Sharding | None] | None = None) -> None:
        nodes = self.placer.nodes[value]
        own = iter([None if n.is_local else n.sharding for n in nodes] if shardings is None else shardings)
        if (type := types.map_tensors(value.type, lambda leaf: leaf.placed(next(own)))) != value.type:
            self.placer.nodes[edits.set_type(value, type)] = nodes

    def conform(self, value: SSAValue, wanted: Iterator[tuple[Node, Sharding]], user: Operation) -> SSAValue:
        emitter = Emitter.before(user)
        if isinstance(value.type, relax.TupleType):
            items = [emitter.value(relax.ItemOp.get(value, n)) for n in range(len(value.type.data))]
            return emitter.value(relax.TupleOp.get([self.conform(item, wanted, user) for item in items]))
        if not isinstance(value.type, relax.TensorType):
            return value
        node, sharding = next(wanted)
        if (value.type.sharding or self.placer.whole) == sharding:
            return value
        if node.is_local:
            raise XtirError(f"each rank has its own {node.name}; use R.dist.to_global to place it", user)
        earlier = self.moved.get((value, sharding))
        if earlier is None or earlier.parent is None or not earlier.parent.is_ancestor(user):
            try:
                earlier = emitter.add(distributed.RedistributeOp.get(value, sharding))
            except XtirError as error:
                raise XtirError(error.message, user) from None
            earlier.result.name_hint, self.moved[value, sharding] = value.name_hint, earlier
        return earlier.results[0]

    def op(self, op: Operation) -> None:
        placer = self.placer
        given = [node for operand in op.operands for node in placer.nodes[operand]]
        mixed = op not in placer.shards and isinstance(op, relax.OperatorOp | relax.CallTIROp)
        for node in (node for node in given if mixed and node.sharding.is_split):
            raise XtirError(
                f"{node.name} is sharded, but stands beside a rank's own tensor; use R.dist.to_local", op
            )
        for number, operand in enumerate(op.operands):
            nodes, wanted = placer.nodes[operand], placer.required(op, number)
            if wanted and wanted != [leaf.sharding or placer.whole for leaf in tensors(operand.type)]:
                edits.set_operand(op, number, self.conform(operand, zip(nodes, wanted), op))
        if isinstance(op, distributed.PlacingOp):
            placer.nodes.setdefault(op.source, placer.nodes[op.result])
            op.source.name_hint = op.source.name_hint or op.result.name_hint
            replace_value(op.result, op.source)
            erase(op)
        elif isinstance(op, relax.ItemOp):
            source: Any = op.source.type
            self.retype(op.result, [leaf.sharding for leaf in tensors(source.data[op.index.data])])
        elif isinstance(op, relax.TupleOp | relax.MatchCastOp | relax.ToVDeviceOp):
            self.retype(op.results[0], [leaf.sharding for type in op.operand_types for leaf in tensors(type)])
        elif op.results and not isinstance(op, relax.ConstantOp | relax.CallOp):
            self.retype(op.results[0])


@dataclass(frozen=True)
class PropagateSharding(MeshPass):
    """Gives every tensor a placement, from the `annotate_sharding`s and the placements in the signature.

    How an operator or a kernel can be split follows from its indices. A parameter with no placement gets
    the one that its uses want, the result keeps its own, and a `redistribute` stands wherever two differ.
    In a function with collectives, a parameter that nothing splits may be a rank's own, and gets none.
    Calls are inlined first.
    """

    name = "propagate-sharding"

    def run(self, graphs: Graphs) -> None:
        if any(map(distributed.meshes_in, graphs.graphs)):
            InlineFunctions().run(graphs)
            for call in (call for graph in graphs.graphs for call in find(graph, relax.CallOp)):
                if distributed.meshes_in(graphs.callee(call)):
                    raise XtirError(
                        f"{call.callee.data} uses a mesh, so it cannot be called recursively", call
                    )
            super().run(graphs)

    def run_on(self, graph: relax.FuncOp, mesh: Mesh, graphs: Graphs) -> None:
        if distributed.SPMD in graph.attributes:
            return
        placer = Placer(graph, mesh, graphs)
        rewrite = _Rewrite(placer)
        has_collectives = bool(find(graph, distributed.CollectiveOp))
        for argument in graph.args:
            shardings: list[Sharding | None] = []
            for node in placer.nodes[argument]:
                node.sharding.check(node.type.shape, name_of(argument))
                is_own = has_collectives and node.type.sharding is None and not node.sharding.is_split
                shardings.append(None if is_own else node.sharding)
            rewrite.retype(argument, shardings)
        for op in placer.ops:
            rewrite.op(op)
        signature = FunctionType.from_lists(graph.body.block.arg_types, [graph.returned.type])
        edits.set_property(graph, "function_type", signature)
