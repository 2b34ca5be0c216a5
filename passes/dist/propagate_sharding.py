"""Gives every tensor of a function on a mesh its placement."""

from __future__ import annotations

from collections.abc import Iterable, Iterator
from dataclasses import dataclass

from xdsl.ir import Attribute, Operation, SSAValue
from xdsl.pattern_rewriter import PatternRewriter

from xtir.dialects import relax
from xtir.dialects.core import edits
from xtir.dialects.kernels.emitter import Emitter
from xtir.dialects.kernels.rewriting import find, replace_value, walk
from xtir.dialects.relax import distributed, types
from xtir.dialects.relax.meshes import Mesh, Sharding
from xtir.dialects.support.errors import XtirError
from xtir.dialects.support.names import name_of
from xtir.passes.dist.support.base import MeshPass, update_function_type
from xtir.passes.dist.support.placements import Node, Placements
from xtir.passes.dist.support.placing import choose_placements
from xtir.passes.dist.support.shards import Computation
from xtir.passes.manager.patterns import OpPattern, apply_patterns
from xtir.passes.relax.inline_functions import InlineFunctions
from xtir.passes.relax.support.graphs import Graphs


def _shardings_in(*listed: Attribute) -> list[Sharding | None]:
    """That of each tensor in the types."""
    return [tensor.sharding for type in listed for tensor in types.tensors(type)]


def _retype(value: SSAValue, shardings: Iterable[Sharding | None], placements: Placements) -> None:
    """Write a sharding into each tensor of the type of `value`."""
    remaining = iter(shardings)
    type = types.map_tensors(value.type, lambda tensor: tensor.placed(next(remaining)))
    if type != value.type:
        retyped = edits.set_type(value, type)
        placements.nodes[retyped] = placements.nodes[value]


def _place_parameters(graph: relax.FuncOp, placements: Placements) -> None:
    has_collectives = bool(find(graph, distributed.CollectiveOp))
    for argument in graph.args:
        shardings: list[Sharding | None] = []
        for node in placements.nodes[argument]:
            node.sharding.check(node.type.shape, name_of(argument))
            may_be_local = has_collectives and node.type.sharding is None and not node.sharding.is_split
            if may_be_local:
                shardings.append(None)
            else:
                shardings.append(node.sharding)
        _retype(argument, shardings, placements)


class _ApplyPlacements(OpPattern[Operation]):
    """Redistributes the operands of an op as it needs them, and writes the placements into its result."""

    root = Operation

    def __init__(self, placements: Placements) -> None:
        self.placements = placements
        self.pending = set(walk(placements.graph.body.block))
        """The ops that this pattern makes have their placements already."""
        self.redistributions: dict[tuple[SSAValue, Sharding], distributed.RedistributeOp] = {}

    def rewrite(self, op: Operation, rewriter: PatternRewriter) -> None:
        if op not in self.pending:
            return
        self.pending.remove(op)
        if isinstance(op, Computation) and op not in self.placements.shards:
            self._refuse_sharded_operands(op)
        for number in range(len(op.operands)):
            self._place_operand(op, number)
        if isinstance(op, distributed.PlacingOp):
            # Its operand has the placement now.
            self.placements.nodes.setdefault(op.source, self.placements.nodes[op.result])
            op.source.name_hint = op.source.name_hint or op.result.name_hint
            replace_value(op.result, op.source)
            rewriter.erase(op)
        elif op.results and not isinstance(op, relax.ConstantOp | relax.CallOp):
            _retype(op.results[0], self._result_shardings(op), self.placements)

    def _refuse_sharded_operands(self, op: Computation) -> None:
        """`op` computes on a rank's own tensor."""
        for node in self.placements.operand_nodes(op):
            if node.sharding.is_split:
                raise XtirError(
                    f"{node.name} is sharded, but stands beside a rank's own tensor; use R.dist.to_local", op
                )

    def _result_shardings(self, op: Operation) -> list[Sharding | None]:
        """An op that only passes tensors on keeps their types."""
        match op:
            case relax.ItemOp(source=SSAValue(type=relax.TupleType(data=fields))):
                return _shardings_in(fields[op.index.data])
            case relax.TupleOp() | relax.MatchCastOp() | relax.ToVDeviceOp():
                return _shardings_in(*op.operand_types)
        return [node.placement for node in self.placements.nodes[op.results[0]]]

    def _place_operand(self, op: Operation, number: int) -> None:
        operand = op.operands[number]
        required = self.placements.required(op, number)
        present = [self.placements.stated(tensor) for tensor in types.tensors(operand.type)]
        if required and required != present:
            wanted = zip(self.placements.nodes[operand], required)
            edits.set_operand(op, number, self._conformed(operand, wanted, op))

    def _conformed(
        self, value: SSAValue, wanted: Iterator[tuple[Node, Sharding]], user: Operation
    ) -> SSAValue:
        """`value` with each of its tensors in the next placement of `wanted`."""
        if isinstance(value.type, relax.TupleType):
            emitter = Emitter.before(user)
            items = [emitter.value(relax.ItemOp.get(value, number)) for number in range(len(value.type.data))]
            fields = [self._conformed(item, wanted, user) for item in items]
            return emitter.value(relax.TupleOp.get(fields))
        if not isinstance(value.type, relax.TensorType):
            return value
        node, sharding = next(wanted)
        if self.placements.stated(value.type) == sharding:
            return value
        if node.is_local:
            raise node.cannot_be_placed(user)
        return self._redistributed(value, sharding, user)

    def _redistributed(self, tensor: SSAValue, sharding: Sharding, user: Operation) -> SSAValue:
        """The result of a `redistribute` that dominates `user`, which is new if there is none yet."""
        earlier = self.redistributions.get((tensor, sharding))
        if earlier is not None and earlier.parent is not None and earlier.parent.is_ancestor(user):
            return earlier.result
        try:
            redistribute = distributed.RedistributeOp.get(tensor, sharding)
        except XtirError as error:
            raise XtirError(error.message, user) from None
        Emitter.before(user).add(redistribute)
        redistribute.result.name_hint = tensor.name_hint
        self.redistributions[tensor, sharding] = redistribute
        return redistribute.result


def _refuse_calls_on_meshes(graphs: Graphs) -> None:
    """After inlining, the calls that are left are recursive."""
    for graph in graphs.graphs:
        for call in find(graph, relax.CallOp):
            if distributed.meshes_in(graphs.callee(call)):
                raise XtirError(f"{call.callee.data} uses a mesh, so it cannot be called recursively", call)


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
        if not any(distributed.meshes_in(graph) for graph in graphs.graphs):
            return
        InlineFunctions().run(graphs)
        _refuse_calls_on_meshes(graphs)
        super().run(graphs)

    def run_on(self, graph: relax.FuncOp, mesh: Mesh, graphs: Graphs) -> None:
        if distributed.SPMD in graph.attributes:
            return
        placements = choose_placements(graph, mesh, graphs)
        _place_parameters(graph, placements)
        apply_patterns(graph, _ApplyPlacements(placements))
        update_function_type(graph)
