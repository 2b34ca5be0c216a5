"""Turns computations on whole tensors into computations on shards."""

from __future__ import annotations

from dataclasses import dataclass

from xdsl.ir import Operation, SSAValue

from xtir.dialects.core import edits
from xtir.dialects import relax
from xtir.dialects.kernels.emitter import Emitter
from xtir.dialects.relax import distributed, types
from xtir.dialects.relax.meshes import Mesh, Sharding
from xtir.dialects.relax.splits import matching
from xtir.dialects.kernels.rewriting import erase, replace_value, walk
from xtir.passes.dist.support.base import MeshPass
from xtir.passes.dist.support.resharding import remove_unused_views, reshard, sharding_of, to_local
from xtir.passes.dist.support.shards import Computation, Shard
from xtir.passes.relax.support.graphs import Graphs


def _axis(type: object, mesh_axis: int) -> int | None:
    sharding = getattr(type, "sharding", None)
    return None if sharding is None else sharding.placement[mesh_axis]


def _shard_of(op: Computation, mesh: Mesh, graphs: Graphs) -> Shard:
    """Along a mesh axis where no split fits the placements, every rank computes all of it."""
    shard = Shard(op, mesh, graphs)
    for n in (n for n, parts in enumerate(mesh.shape) if parts > 1):
        given = tuple(_axis(type, n) for type in op.operand_types)
        made = tuple(_axis(leaf, n) for leaf in types.leaves(op.result.type))
        if {*given, *made} != {None}:
            found = [split for split in matching(shard.splits(n), given) if not split.misfit]
            found = [split for split in found if split.results == made] if set(given) <= {None} else found
            if found:
                shard.take(n, min(found, key=lambda split: (split.operands != given, split.results != made)))
    return shard


def _lower(op: Computation, graph: relax.FuncOp, mesh: Mesh, graphs: Graphs) -> None:
    shard, emitter = _shard_of(op, mesh, graphs), Emitter.before(op)
    operands = [
        reshard(to_local(value, emitter), sharding_of(value, mesh), shard.operand(n), emitter)
        if isinstance(value.type, relax.TensorType)
        else value
        for n, value in enumerate(op.operands)
    ]
    found = shard.emit(operands, graph, emitter)
    found.name_hint, is_tuple = op.result.name_hint, isinstance(found.type, relax.TupleType)
    fields: list[SSAValue] = []
    for n, leaf in enumerate(types.leaves(op.result.type)):
        field = emitter.value(relax.ItemOp.get(found, n)) if is_tuple else found
        field = reshard(
            field, shard.result(n), leaf.sharding or Sharding.replicated(mesh), emitter, shard.partial
        )
        if distributed.tensor_of(field).dtype is not leaf.dtype:
            field = emitter.value(relax.OPERATORS["demote"].build([field], dtype=leaf.dtype))
        fields.append(emitter.value(distributed.ToGlobalOp.get(field, leaf)) if leaf.sharding else field)
    replace_value(op.result, emitter.value(relax.TupleOp.get(fields)) if is_tuple else fields[0])
    erase(op)


def _forwarded(op: Operation) -> SSAValue | None:
    if isinstance(op, relax.ItemOp) and isinstance(made := op.source.owner, relax.TupleOp):
        return made.operands[op.index.data]
    if isinstance(op, distributed.ToLocalOp) and isinstance(made := op.source.owner, distributed.ToGlobalOp):
        return made.source
    return None


@dataclass(frozen=True)
class LowerGlobalViewToLocalView(MeshPass):
    """Makes each operator and kernel work on one rank's shards, between `to_local` and `to_global`.

    A split reduction is followed by an all-reduce, or by a reduce-scatter if its result is sharded.
    """

    name = "lower-global-view-to-local-view"

    def run_on(self, graph: relax.FuncOp, mesh: Mesh, graphs: Graphs) -> None:
        for op in walk(graph.body.block):
            if isinstance(op, Computation) and any(map(types.shardings, (*op.operand_types, op.result.type))):
                _lower(op, graph, mesh, graphs)
            elif isinstance(op, distributed.CollectiveOp):
                edits.set_operand(op, 0, to_local(op.source, Emitter.before(op)))
            elif (source := _forwarded(op)) is not None and source.type == op.results[0].type:
                replace_value(op.results[0], source)
                erase(op)
        for op in reversed(walk(graph.body.block)):
            if isinstance(op, relax.TupleOp) and op.result.first_use is None:
                erase(op)
        remove_unused_views(graph)
        graphs.remove_unused()
