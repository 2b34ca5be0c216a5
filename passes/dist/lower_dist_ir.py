"""Turns a function on a mesh into the one function that all its ranks run."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass

from xdsl.ir import Attribute, Block, Operation, SSAValue
from xdsl.pattern_rewriter import PatternRewriter

from xtir.dialects import relax
from xtir.dialects.core import edits
from xtir.dialects.index import Expr, Var
from xtir.dialects.kernels.rewriting import replace_value, walk
from xtir.dialects.relax import distributed, types
from xtir.dialects.relax.copying import specialize
from xtir.dialects.relax.meshes import Mesh, Sharding
from xtir.dialects.support.errors import XtirError
from xtir.passes.dist.support.base import MeshPass, update_function_type
from xtir.passes.dist.support.divergence import check_no_divergent_collectives
from xtir.passes.dist.support.multiples import sizes_as_multiples
from xtir.passes.dist.support.shards import Computation
from xtir.passes.manager.patterns import OpPattern, apply_patterns
from xtir.passes.relax.support.graphs import Graphs, replace

_REMOVED_BY: dict[type[Operation], str] = {
    distributed.AnnotateShardingOp: "propagate-sharding",
    distributed.RedistributeOp: "legalize-redistribute",
}


def _split_shardings(*listed: Attribute) -> list[Sharding | None]:
    """The sharding of each tensor in the types, or None where every rank has all of it."""
    shardings: list[Sharding | None] = []
    for type in listed:
        for tensor in types.tensors(type):
            if tensor.sharding is not None and tensor.sharding.is_split:
                shardings.append(tensor.sharding)
            else:
                shardings.append(None)
    return shardings


def _has_split_tensor(op: Operation) -> bool:
    return any(_split_shardings(*op.operand_types, *op.result_types))


def _placements_agree(op: Operation) -> bool:
    """Whether each split tensor that `op` passes on is split in the same way where it arrives."""
    operands = _split_shardings(*op.operand_types)
    results = _split_shardings(*op.result_types)
    parent = op.parent_op()
    match op:
        case relax.ItemOp(source=SSAValue(type=relax.TupleType(data=fields))):
            return _split_shardings(fields[op.index.data]) == results
        case relax.TupleOp() | relax.MatchCastOp() | relax.ToVDeviceOp():
            return operands == results
        case relax.OutputOp() | relax.ReturnOp() if isinstance(parent, relax.FuncOp):
            return operands == _split_shardings(parent.result_type)
        case relax.OutputOp() | relax.ReturnOp() if parent is not None:
            return operands == _split_shardings(parent.result_types[0])
        case distributed.DistributedOp() | relax.IfOp():
            return True
    return not _has_split_tensor(op)


def _check_lowered(op: Operation) -> None:
    """Every op but the views must mean the same on shards."""
    if isinstance(op, distributed.PlacingOp):
        raise XtirError(f"lower-dist-ir cannot handle {op.name}; run {_REMOVED_BY[type(op)]} first", op)
    if isinstance(op, Computation) and _has_split_tensor(op):
        raise XtirError(f"{op.name} works on whole tensors; run lower-global-view-to-local-view first", op)
    if not _placements_agree(op):
        raise XtirError(f"the placements around {op.name} differ; run propagate-sharding first", op)


def _substitute_sizes(graph: relax.FuncOp, replacements: Mapping[Var, Expr]) -> None:
    """Replace the body of `graph` by a copy with other sizes."""
    body = Block(arg_types=[types.substitute(argument.type, replacements) for argument in graph.args])
    arguments: dict[SSAValue, SSAValue] = {}
    for old, new in zip(graph.args, body.args):
        new.name_hint = old.name_hint
        arguments[old] = new
    copies = specialize(graph.body.ops, replacements, arguments)
    if copies is None:
        raise XtirError("an operator here means something else on a shard of symbolic size", graph)
    for op in reversed(list(graph.body.ops)):
        edits.erase(op)
    with edits.modifying(graph):
        graph.body.erase_block(graph.body.block)
        graph.body.add_block(body)
    edits.append(body, copies)


def _give_shard_type(value: SSAValue) -> None:
    shard_type = types.map_tensors(value.type, lambda tensor: tensor.local)
    if shard_type != value.type:
        edits.set_type(value, shard_type)


class _ResultsToShards(OpPattern[Operation]):
    root = Operation

    def rewrite(self, op: Operation, rewriter: PatternRewriter) -> None:
        for result in op.results:
            _give_shard_type(result)


class _RemoveView(OpPattern[distributed.ViewOp]):
    """Both sides of a view now have the type of a shard, though perhaps with sizes that are not yet equal."""

    root = distributed.ViewOp

    def rewrite(self, op: distributed.ViewOp, rewriter: PatternRewriter) -> None:
        if op.source.type == op.result.type:
            replace_value(op.result, op.source)
            rewriter.erase(op)
        else:
            replace(op, relax.MatchCastOp.get(op.source, op.result.type, "a shard"))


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
            _check_lowered(op)
        check_no_divergent_collectives(graph)

        spmd = distributed.Spmd(mesh, whole=graph.function_type)
        _substitute_sizes(graph, sizes_as_multiples(graph))
        for argument in graph.args:
            _give_shard_type(argument)
        apply_patterns(graph, _ResultsToShards())
        apply_patterns(graph, _RemoveView())
        update_function_type(graph)
        edits.set_attribute(graph, distributed.SPMD, spmd.attribute())
