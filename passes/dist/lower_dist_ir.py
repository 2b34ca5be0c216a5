"""Turns a function on a mesh into the one function that all its ranks run."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Any

from xdsl.dialects.builtin import FunctionType
from xdsl.ir import Attribute, Block, Operation, SSAValue

from xtir.dialects.core import edits
from xtir.dialects import relax
from xtir.dialects.support.errors import XtirError
from xtir.dialects.index import Expr, Var
from xtir.dialects.support.names import name_of
from xtir.dialects.relax import distributed, sizes, types
from xtir.dialects.relax.copying import specialize
from xtir.dialects.relax.function import outputs_of
from xtir.dialects.relax.meshes import Mesh, Sharding
from xtir.dialects.kernels.rewriting import erase, find, replace_value, walk
from xtir.passes.dist.support.base import MeshPass
from xtir.passes.dist.support.placing import tensors
from xtir.passes.relax.support.graphs import Graphs, replace

_EARLIER = {
    distributed.AnnotateShardingOp: "propagate-sharding",
    distributed.RedistributeOp: "legalize-redistribute",
}


def _cuts(*listed: Attribute) -> list[Sharding | None]:
    leaves = (leaf for type in listed for leaf in tensors(type))
    return [leaf.sharding if leaf.sharding and leaf.sharding.is_split else None for leaf in leaves]


def _check_lowered(op: Operation, graph: relax.FuncOp) -> None:
    """Every op but the views must mean the same on shards."""
    given, made, parent = _cuts(*op.operand_types), _cuts(*op.result_types), op.parent_op()
    match op:
        case distributed.PlacingOp():
            raise XtirError(f"lower-dist-ir cannot handle {op.name}; run {_EARLIER[type(op)]} first", op)
        case relax.OperatorOp() | relax.CallTIROp() if any(given + made):
            raise XtirError(
                f"{op.name} works on whole tensors; run lower-global-view-to-local-view first", op
            )
        case relax.ItemOp(source=SSAValue(type=relax.TupleType(data=fields))):
            agrees = _cuts(fields[op.index.data]) == made
        case relax.TupleOp() | relax.MatchCastOp() | relax.ToVDeviceOp():
            agrees = given == made
        case relax.OutputOp() | relax.ReturnOp() if parent is not None:
            agrees = given == _cuts(graph.result_type if parent is graph else parent.result_types[0])
        case _:
            agrees = isinstance(op, distributed.DistributedOp | relax.IfOp) or not any(given + made)
    if not agrees:
        raise XtirError(f"the placements around {op.name} differ; run propagate-sharding first", op)


def _check_branches(block: Block, varying: dict[SSAValue, set[int]]) -> None:
    """`varying` has the mesh axes along which a value may differ from rank to rank."""
    for op in block.ops:
        axes = set[int]().union(*(varying.get(operand, ()) for operand in op.operands))
        for inner in find(op, distributed.CollectiveOp) if op.regions else ():
            if inner.mesh_axis.data in axes and not isinstance(inner, distributed.ReplicaToShardOp):
                raise XtirError(
                    "the ranks may take different branches, so they cannot communicate here", inner
                )
        for region in op.regions:
            _check_branches(region.block, varying)
            axes |= varying.get(outputs_of(region)[0], set())
        if isinstance(op, distributed.CollectiveOp):
            axes = axes | {op.mesh_axis.data} if op.GROWTH < 0 else axes - {op.mesh_axis.data}
        elif isinstance(op, distributed.ToLocalOp) and (sharding := op.given.sharding) is not None:
            axes = {n for n, axis in enumerate(sharding.placement) if axis is not None}
        elif isinstance(op, distributed.ToGlobalOp):
            axes = set()
        varying.update(dict.fromkeys(op.results, axes))


def _multiples(graph: relax.FuncOp) -> dict[Var, Expr]:
    extents: dict[tuple[Expr, int], tuple[SSAValue, int]] = {}
    for value in (*graph.args, *(result for op in walk(graph) for result in op.results)):
        for leaf in tensors(value.type):
            for axis, size in enumerate(leaf.shape) if leaf.sharding else ():
                extents.setdefault((size, leaf.sharding.parts(axis) if leaf.sharding else 1), (value, axis))
    for op in (op for op in find(graph, distributed.CollectiveOp) if op.GROWTH < 0):
        extents.setdefault((op.given.shape[op.axis], op.parts), (op.source, op.axis))
    if isinstance(found := distributed.divisors(list(extents)), tuple):
        value, axis = extents[found]
        raise XtirError(
            f"axis {axis} of {name_of(value, 'a tensor')} has extent {sizes.show(found[0])}, which cannot be "
            f"shown to divide into {found[1]} equal shards; give it a size of its own",
            value.owner if isinstance(value.owner, Operation) else graph,
        )
    return found


def _local(type: Attribute) -> Any:
    return types.map_tensors(type, lambda leaf: leaf.local)


@dataclass(frozen=True)
class LowerDistIR(MeshPass):
    """Gives every tensor the type of its shard, which leaves one function for all ranks, with collectives.

    The attribute `dist.spmd` keeps the whole types. A symbolic size `n` that is cut in two becomes
    `n_over_2 * 2`.
    """

    name = "lower-dist-ir"

    def run_on(self, graph: relax.FuncOp, mesh: Mesh, graphs: Graphs) -> None:
        if distributed.SPMD in graph.attributes:
            return
        for op in walk(graph.body.block):
            _check_lowered(op, graph)
        _check_branches(graph.body.block, {})
        whole, multiples = graph.function_type, _multiples(graph)
        body = Block(arg_types=[types.substitute(argument.type, multiples) for argument in graph.args])
        for old, new in zip(graph.args, body.args):
            new.name_hint = old.name_hint
        if (ops := specialize(graph.body.ops, multiples, dict(zip(graph.args, body.args)))) is None:
            raise XtirError("an operator here means something else on a shard of symbolic size", graph)
        for op in reversed(list(graph.body.ops)):
            erase(op)
        with edits.modifying(graph):
            graph.body.erase_block(graph.body.block)
            graph.body.add_block(body)
        edits.append(body, ops)
        for value in (*body.args, *(result for op in walk(body) for result in op.results)):
            edits.set_type(value, _local(value.type))
        for op in find(body, distributed.DistributedOp):
            if not isinstance(op, distributed.CollectiveOp) and op.source.type != op.result.type:
                replace(op, relax.MatchCastOp.get(op.source, op.result.type, "a shard"))
            elif not isinstance(op, distributed.CollectiveOp):
                replace_value(op.result, op.source)
                erase(op)
        edits.set_property(
            graph, "function_type", FunctionType.from_lists(body.arg_types, [graph.returned.type])
        )
        edits.set_attribute(graph, distributed.SPMD, distributed.Spmd(mesh, whole).attribute())
