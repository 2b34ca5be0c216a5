"""Turns computations on whole tensors into computations on shards."""

from __future__ import annotations

from collections.abc import Iterable
from dataclasses import dataclass

from xdsl.ir import Attribute, SSAValue
from xdsl.pattern_rewriter import PatternRewriter

from xtir.dialects import relax
from xtir.dialects.core import edits
from xtir.dialects.kernels.emitter import Emitter
from xtir.dialects.kernels.rewriting import replace_value
from xtir.dialects.relax import distributed, types
from xtir.dialects.relax.meshes import Mesh, Sharding
from xtir.dialects.relax.splits import Split, matching
from xtir.passes.dist.support.base import MeshPass
from xtir.passes.dist.support.resharding import local_shard, remove_unused_views, reshard, to_local
from xtir.passes.dist.support.shards import Computation, Shard
from xtir.passes.manager.patterns import OpPattern, apply_patterns
from xtir.passes.relax.support.graphs import Graphs


def _split_axes(listed: Iterable[Attribute], mesh: Mesh, mesh_axis: int) -> tuple[int | None, ...]:
    """For each type, the axis that is split along `mesh_axis`, if any."""
    axes: list[int | None] = []
    for type in listed:
        if isinstance(type, relax.TensorType):
            axes.append(type.split_axis(mesh, mesh_axis))
        else:
            axes.append(None)
    return tuple(axes)


def _best_split(shard: Shard, mesh_axis: int) -> Split | None:
    """The split that is nearest to the placements of the op. With None, every rank computes all of it."""
    operand_axes = _split_axes(shard.op.operand_types, shard.mesh, mesh_axis)
    result_axes = _split_axes(types.tensors(shard.op.result.type), shard.mesh, mesh_axis)
    has_split_operand = any(axis is not None for axis in operand_axes)
    has_split_result = any(axis is not None for axis in result_axes)
    if not has_split_operand and not has_split_result:
        return None

    def mismatches(split: Split) -> tuple[bool, bool]:
        return split.operands != operand_axes, split.results != result_axes

    candidates = [split for split in matching(shard.splits(mesh_axis), operand_axes) if split.misfit is None]
    if not has_split_operand:
        candidates = [split for split in candidates if split.results == result_axes]
    return min(candidates, key=mismatches, default=None)


def _whole_result(
    shard: Shard, number: int, local: SSAValue, wanted: relax.TensorType, emitter: Emitter
) -> SSAValue:
    """The tensor of type `wanted`, from what each rank has computed of result `number`."""
    sharding = wanted.sharding or Sharding.replicated(shard.mesh)
    local = reshard(local, shard.result_sharding(number), sharding, emitter, shard.partial)
    if distributed.tensor_of(local).dtype is not wanted.dtype:
        local = relax.emit_operator(emitter, "demote", local, dtype=wanted.dtype)
    if wanted.sharding is None:
        return local
    return emitter.value(distributed.ToGlobalOp.get(local, wanted))


def _whole_results(shard: Shard, local: SSAValue, emitter: Emitter) -> SSAValue:
    """What the op on whole tensors gave, from the tensor or tuple that each rank has computed."""
    wanted = types.tensors(shard.op.result.type)
    if not isinstance(local.type, relax.TupleType):
        return _whole_result(shard, 0, local, wanted[0], emitter)
    fields: list[SSAValue] = []
    for number, type in enumerate(wanted):
        field = emitter.value(relax.ItemOp.get(local, number))
        fields.append(_whole_result(shard, number, field, type, emitter))
    return emitter.value(relax.TupleOp.get(fields))


@dataclass
class _ComputeOnShards(OpPattern[Computation]):
    root = Computation
    graph: relax.FuncOp
    mesh: Mesh
    graphs: Graphs

    def rewrite(self, op: Computation, rewriter: PatternRewriter) -> None:
        if not any(types.shardings(type) for type in (*op.operand_types, op.result.type)):
            return
        shard = Shard(op, self.mesh, self.graphs)
        for mesh_axis in self.mesh.splitting_axes:
            split = _best_split(shard, mesh_axis)
            if split is not None:
                shard.take(mesh_axis, split)

        emitter = Emitter.before(op)
        operands = list(op.operands)
        for number, operand in enumerate(op.operands):
            if isinstance(operand.type, relax.TensorType):
                operands[number] = local_shard(operand, shard.operand_sharding(number), emitter)
        local = shard.emit(operands, self.graph, emitter)
        local.name_hint = op.result.name_hint
        replace_value(op.result, _whole_results(shard, local, emitter))
        rewriter.erase(op)


class _CollectiveOnShard(OpPattern[distributed.CollectiveOp]):
    root = distributed.CollectiveOp

    def rewrite(self, op: distributed.CollectiveOp, rewriter: PatternRewriter) -> None:
        edits.set_operand(op, 0, to_local(op.source, Emitter.before(op)))


class _FoldRoundTrip(OpPattern[relax.ItemOp | distributed.ToLocalOp]):
    """Replaces an item of a `tuple`, or the `to_local` of a `to_global`, by the value that went in."""

    root = relax.ItemOp | distributed.ToLocalOp

    def rewrite(self, op: relax.ItemOp | distributed.ToLocalOp, rewriter: PatternRewriter) -> None:
        producer = op.source.owner
        if isinstance(op, relax.ItemOp) and isinstance(producer, relax.TupleOp):
            original = producer.operands[op.index.data]
        elif isinstance(op, distributed.ToLocalOp) and isinstance(producer, distributed.ToGlobalOp):
            original = producer.source
        else:
            return
        if original.type == op.result.type:
            replace_value(op.result, original)
            rewriter.erase(op)


class _EraseUnusedTuple(OpPattern[relax.TupleOp]):
    root = relax.TupleOp

    def rewrite(self, op: relax.TupleOp, rewriter: PatternRewriter) -> None:
        if op.result.first_use is None:
            rewriter.erase(op)


@dataclass(frozen=True)
class LowerGlobalViewToLocalView(MeshPass):
    """Makes each operator and kernel work on one rank's shards, between `to_local` and `to_global`.

    A split reduction is followed by an all-reduce, or by a reduce-scatter if its result is sharded.
    """

    name = "lower-global-view-to-local-view"

    def run_on(self, graph: relax.FuncOp, mesh: Mesh, graphs: Graphs) -> None:
        apply_patterns(graph, _ComputeOnShards(graph, mesh, graphs), _CollectiveOnShard(), _FoldRoundTrip())
        apply_patterns(graph, _EraseUnusedTuple(), inner_first=True)
        remove_unused_views(graph)
        graphs.remove_unused()
