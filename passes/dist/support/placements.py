"""The tensors of a function on a mesh, with the placement that each has and that each op needs."""

from __future__ import annotations

from dataclasses import dataclass

from xdsl.ir import Block, Operation, SSAValue

from xtir.dialects import relax
from xtir.dialects.relax import distributed, types
from xtir.dialects.relax.function import outputs_of
from xtir.dialects.relax.meshes import Mesh, Sharding
from xtir.dialects.support.errors import XtirError
from xtir.dialects.support.names import name_of
from xtir.passes.dist.support.shards import Shard
from xtir.passes.relax.support.graphs import Graphs


@dataclass(eq=False)
class Node:
    """A tensor, wherever tuples carry it."""

    name: str
    type: relax.TensorType
    sharding: Sharding
    is_local: bool
    """Each rank has its own, so it has no placement."""
    is_open: bool = False
    """It is a parameter whose placement the program does not state."""

    @property
    def placement(self) -> Sharding | None:
        """What its type is to say."""
        return None if self.is_local else self.sharding

    def cannot_be_placed(self, at: Operation) -> XtirError:
        """The error for an op that needs a placement of a rank's own tensor."""
        return XtirError(f"each rank has its own {self.name}; use R.dist.to_global to place it", at)


def _changes_placement(op: relax.MatchCastOp) -> bool:
    stated = types.shardings(op.result.type)
    return bool(stated) and stated != types.shardings(op.source.type)


class Placements:
    """They start as the program states them, and otherwise replicated. `choose_placements` changes them."""

    def __init__(self, graph: relax.FuncOp, mesh: Mesh, graphs: Graphs) -> None:
        self.graph = graph
        self.mesh = mesh
        self.replicated = Sharding.replicated(mesh)
        self.nodes: dict[SSAValue, list[Node]] = {}
        """The tensors in each value, from left to right."""
        self.shards: dict[Operation, Shard] = {}
        """How the ranks divide each computation on whole tensors."""
        for argument in graph.args:
            for node in self._define(argument):
                node.is_open = node.type.sharding is None
        self._read_block(graph.body.block, graphs)

    def stated(self, tensor: relax.TensorType) -> Sharding:
        """The placement in a type. A tensor with none is replicated."""
        return tensor.sharding or self.replicated

    def operand_nodes(self, op: Operation) -> list[Node]:
        return [node for operand in op.operands for node in self.nodes[operand]]

    def required(self, op: Operation, number: int) -> list[Sharding]:
        """The placement that an op needs of each tensor in an operand; none if it takes what it gets."""
        nodes = self.nodes[op.operands[number]]
        if op in self.shards:
            return [self.shards[op].operand_sharding(number)] * len(nodes)
        parent = op.parent_op()
        match op:
            case relax.ReturnOp():
                return [self.stated(tensor) for tensor in types.tensors(self.graph.result_type)]
            case relax.OutputOp() if parent is not None:
                return [node.sharding for node in self.nodes[parent.results[0]]]
            case distributed.PlacingOp() | relax.MatchCastOp() if self.nodes[op.result] != nodes:
                return [node.sharding for node in self.nodes[op.result]]
            case distributed.ToLocalOp():
                return [self.stated(op.given)]
            case relax.TupleOp() | relax.ItemOp() | relax.MatchCastOp() | relax.ToVDeviceOp():
                return []
        return [self.replicated] * len(nodes)

    def _define(self, value: SSAValue, is_local: bool = False) -> list[Node]:
        """Make a node for each tensor in `value`."""
        name = name_of(value, "a tensor")
        nodes: list[Node] = []
        for tensor in types.tensors(value.type):
            sharding = self.replicated if is_local else self.stated(tensor)
            nodes.append(Node(name, tensor, sharding, is_local))
        self.nodes[value] = nodes
        return nodes

    def _read_block(self, block: Block, graphs: Graphs) -> None:
        for op in block.ops:
            for region in op.regions:
                self._read_block(region.block, graphs)
            if isinstance(op, distributed.DistributedOp):
                self._read_distributed(op)
            elif op.results:
                self._read(op, graphs)

    def _read_distributed(self, op: distributed.DistributedOp) -> None:
        (source,) = self.nodes[op.source]
        if isinstance(op, distributed.PlacingOp) and source.is_local:
            raise source.cannot_be_placed(op)
        self._define(op.result, is_local=isinstance(op, distributed.ToLocalOp | distributed.CollectiveOp))
        if isinstance(op, distributed.AnnotateShardingOp) and source.is_open:
            source.sharding = op.sharding
            source.is_open = False

    def _read(self, op: Operation, graphs: Graphs) -> None:
        result = op.results[0]
        inputs = self.operand_nodes(op)
        for region in op.regions:
            inputs += self.nodes[outputs_of(region)[0]]
        is_local = any(node.is_local for node in inputs)
        match op:
            case relax.ItemOp(source=SSAValue(type=relax.TupleType(data=fields))):
                start = sum(len(types.tensors(earlier)) for earlier in fields[: op.index.data])
                count = len(types.tensors(result.type))
                self.nodes[result] = inputs[start : start + count]
            case relax.MatchCastOp() if _changes_placement(op):
                self._define(result, is_local)
            case relax.TupleOp() | relax.MatchCastOp() | relax.ToVDeviceOp():
                self.nodes[result] = inputs
            case relax.IfOp():
                self._define(result, is_local)
            case relax.OperatorOp() | relax.CallTIROp() if not is_local:
                self._define(result)
                self.shards[op] = Shard(op, self.mesh, graphs)
            case _:
                for node in self._define(result, is_local):
                    node.sharding = self.replicated
