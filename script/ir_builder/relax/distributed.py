"""Builds tensors on a mesh: `R.dist`, or `from xtir.script.ir_builder.relax import distributed as D`."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

from xdsl.dialects.builtin import FunctionType
from xdsl.ir import SSAValue

from xtir.dialects import relax
from xtir.dialects.ir import GlobalInfo
from xtir.dialects.relax import distributed as ops
from xtir.dialects.relax import types
from xtir.dialects.relax.meshes import Mesh
from xtir.dialects.support.errors import ScriptError
from xtir.script.ir_builder.base import listed
from xtir.script.ir_builder.relax import calls, collectives, expr
from xtir.script.ir_builder.relax.annotations import DTensor, Tensor, as_annotation
from xtir.script.ir_builder.relax.expr import Var
from xtir.script.ir_builder.relax.frames import add, function_frame, value_of
from xtir.script.ir_builder.relax.meshes import Placement, lookup_mesh, sharding_for

__all__ = [
    "DTensor", "DTensorType", "DeviceMesh", "Placement", "annotate_sharding", "call_tir",
    "call_tir_local_view", "const", "device_mesh", "redistribute", "redistribute_replica_to_shard", "spmd",
    "to_global", "to_local",
]  # fmt: skip


def device_mesh(shape: Sequence[int], device_ids: Sequence[int] | None = None) -> GlobalInfo:
    """A grid of ranks. `device_ids`, a list or an `I.Range`, has them in row-major order."""
    return Mesh.of(shape, device_ids).info


DeviceMesh = device_mesh


def DTensorType(tensor_ty: object, device_mesh: object, placement: object) -> DTensor:
    """A tensor type on a mesh."""
    type = as_annotation(tensor_ty)
    if not isinstance(type, Tensor):
        raise ScriptError("only a tensor can lie on a mesh")
    return DTensor(type.shape, type.dtype, device_mesh, placement, ndim=type.ndim)


def annotate_sharding(value: object, device_mesh: object, placement: object) -> Var:
    """Say how a tensor lies on a mesh, as in `annotate_sharding(w, "mesh[0]", "S[1]")`."""
    return add(ops.AnnotateShardingOp.get(value_of(value), sharding_for(device_mesh, placement)))


def redistribute(input: object, device_mesh: object, placement: object) -> Var:
    """The same tensor in another placement."""
    return add(ops.RedistributeOp.get(value_of(input), sharding_for(device_mesh, placement)))


def const(value: object, ty: object) -> Var:
    """A constant of a `DTensor` type, from its whole value."""
    if not isinstance(ty, DTensor):
        raise ScriptError("the type of R.dist.const is an R.DTensor")
    whole = value_of(expr.const(value, ty.dtype))
    types.match(function_frame().resolve(ty, whole.type) or whole.type, whole.type, "the constant")
    return add(ops.AnnotateShardingOp.get(whole, ty.sharding))


call_tir = calls.call_tir


def to_local(value: object) -> Var:
    """This rank's shard of a tensor."""
    source = value_of(value)
    return add(ops.ToLocalOp.get(source, ops.tensor_of(source).local))


def to_global(value: object, ty: object) -> Var:
    """The tensor of a `DTensor` type of which each rank holds this shard."""
    if not isinstance(ty, DTensor) or ty.shape is None:
        raise ScriptError("R.dist.to_global takes an R.DTensor with its whole shape")
    source = value_of(value)
    return add(ops.ToGlobalOp.get(source, function_frame().resolve(ty, source.type) or source.type))


def _local_type(whole: object) -> relax.TensorType:
    if isinstance(whole, DTensor):
        type = function_frame().resolve(whole)
        if isinstance(type, relax.TensorType):
            return type.local
    raise ScriptError("out_ty must give a complete R.DTensor for each result")


def _shard(value: SSAValue) -> Var:
    if types.shardings(value.type):
        return to_local(Var.of(value))
    return Var.of(value)


def call_tir_local_view(gvar: object, args: object, out_ty: object = None, tir_vars: object = None) -> Var:
    """Run a PrimFunc that is written for one rank's shards. `out_ty` has the whole types."""
    given = [value_of(item) for item in listed(args)]
    wholes = listed(out_ty)
    local_types = [_local_type(whole) for whole in wholes]
    found = calls.call_tir(gvar, [_shard(value) for value in given], local_types, tir_vars)
    if len(wholes) == 1:
        return to_global(found, wholes[0])
    return Var.of(value_of([to_global(field, ty) for field, ty in zip(found, wholes)]))


def spmd(device_mesh: object, parameters: Sequence[Any], result: object, rank: int | None = None) -> None:
    """Say that every rank runs this function on its shards of values of these whole types."""
    found: list[Any] = [function_frame().resolve(ty) for ty in (*parameters, result)]
    if None in found:
        raise ScriptError("R.dist.spmd takes complete types")
    whole = FunctionType.from_lists(found[:-1], found[-1:])
    function_frame().attrs[ops.SPMD] = ops.Spmd(lookup_mesh(device_mesh), whole, rank).attribute()


def redistribute_replica_to_shard(
    input: object,
    num_workers: int | None = None,
    axis: int = 0,
    *,
    device_mesh: object = None,
    mesh_axis: int = 0,
) -> Var:
    """This rank's part of a tensor that it holds whole."""
    return collectives.emit(ops.ReplicaToShardOp, input, device_mesh, mesh_axis, num_workers, axis)
