"""Refuses collectives in a branch that some of their ranks may not take."""

from __future__ import annotations

from xdsl.ir import Block, Operation, SSAValue

from xtir.dialects import relax
from xtir.dialects.kernels.rewriting import find
from xtir.dialects.relax import distributed
from xtir.dialects.relax.function import outputs_of
from xtir.dialects.support.errors import XtirError

_Varying = dict[SSAValue, set[int]]
"""For each value, the mesh axes along which it may differ from rank to rank."""


def check_no_divergent_collectives(graph: relax.FuncOp) -> None:
    _check_block(graph.body.block, {})


def _check_block(block: Block, varying: _Varying) -> None:
    for op in block.ops:
        mesh_axes: set[int] = set()
        for operand in op.operands:
            mesh_axes |= varying.get(operand, set())
        if op.regions:
            _refuse_communication(op, mesh_axes)
        for region in op.regions:
            _check_block(region.block, varying)
            mesh_axes |= varying.get(outputs_of(region)[0], set())
        for result in op.results:
            varying[result] = _result_varies_along(op, mesh_axes)


def _refuse_communication(branch: Operation, mesh_axes: set[int]) -> None:
    """`mesh_axes` are those along which the condition of `branch` may differ."""
    for op in find(branch, distributed.CollectiveOp):
        communicates = not isinstance(op, distributed.ReplicaToShardOp)
        if communicates and op.mesh_axis.data in mesh_axes:
            raise XtirError("the ranks may take different branches, so they cannot communicate here", op)


def _result_varies_along(op: Operation, inputs_vary_along: set[int]) -> set[int]:
    if isinstance(op, distributed.CollectiveOp):
        if op.scatters:
            return inputs_vary_along | {op.mesh_axis.data}
        return inputs_vary_along - {op.mesh_axis.data}
    if isinstance(op, distributed.ToLocalOp) and op.given.sharding is not None:
        placement = op.given.sharding.placement
        return {mesh_axis for mesh_axis, axis in enumerate(placement) if axis is not None}
    if isinstance(op, distributed.ToGlobalOp):
        return set()
    return inputs_vary_along
