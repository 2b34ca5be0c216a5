"""Builds tensors on a mesh: `R.dist`, or `from xtir.script.ir_builder.relax import distributed as D`."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

from xdsl.dialects.builtin import FunctionType

from xtir.dialects.errors import ScriptError
from xtir.dialects.ir import GlobalInfo
from xtir.dialects.relax import distributed as ops
from xtir.dialects.relax import types
from xtir.dialects.relax.meshes import Mesh
from xtir.script.ir_builder.relax import calls, expr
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


def DTensorType(tensor_ty: Any, device_mesh: Any, placement: Any) -> DTensor:
    """A tensor type on a mesh."""
    if not isinstance(type := as_annotation(tensor_ty), Tensor):
        raise ScriptError("only a tensor can lie on a mesh")
    return DTensor(type.shape, type.dtype, device_mesh, placement, ndim=type.ndim)


def annotate_sharding(value: Any, device_mesh: Any, placement: Any) -> Var:
    """Say how a tensor lies on a mesh, as in `annotate_sharding(w, "mesh[0]", "S[1]")`."""
    return add(ops.AnnotateShardingOp.get(value_of(value), sharding_for(device_mesh, placement)))


def redistribute(input: Any, device_mesh: Any, placement: Any) -> Var:
    """The same tensor in another placement."""
    return add(ops.RedistributeOp.get(value_of(input), sharding_for(device_mesh, placement)))


def const(value: Any, ty: Any) -> Var:
    """A constant of a `DTensor` type, from its whole value."""
    if not isinstance(ty, DTensor):
        raise ScriptError("the type of R.dist.const is an R.DTensor")
    whole = value_of(expr.const(value, ty.dtype))
    types.match(function_frame().resolve(ty, whole.type) or whole.type, whole.type, "the constant")
    return add(ops.AnnotateShardingOp.get(whole, ty.sharding))


call_tir = calls.call_tir


def to_local(value: Any) -> Var:
    """This rank's shard of a tensor."""
    source = value_of(value)
    return add(ops.ToLocalOp.get(source, ops.tensor_of(source).local))


def to_global(value: Any, ty: Any) -> Var:
    """The tensor of a `DTensor` type of which each rank holds this shard."""
    if not isinstance(ty, DTensor) or ty.shape is None:
        raise ScriptError("R.dist.to_global takes an R.DTensor with its whole shape")
    source = value_of(value)
    return add(ops.ToGlobalOp.get(source, function_frame().resolve(ty, source.type) or source.type))


def call_tir_local_view(gvar: Any, args: Any, out_ty: Any = None, tir_vars: Any = None) -> Var:
    """Run a PrimFunc that is written for one rank's shards. `out_ty` has the whole types."""
    given = [value_of(item) for item in (args if isinstance(args, list | tuple) else [args])]
    wholes = list(out_ty) if isinstance(out_ty, list | tuple) else [out_ty]
    resolved: list[Any] = [function_frame().resolve(ty) if isinstance(ty, DTensor) else None for ty in wholes]
    if None in resolved:
        raise ScriptError("out_ty must give a complete R.DTensor for each result")
    shards = [to_local(Var.of(value)) if types.shardings(value.type) else Var.of(value) for value in given]
    found = calls.call_tir(gvar, shards, [type.local for type in resolved], tir_vars)
    if len(wholes) == 1:
        return to_global(found, wholes[0])
    return Var.of(value_of([to_global(field, ty) for field, ty in zip(found, wholes)]))


def spmd(device_mesh: Any, parameters: Sequence[Any], result: Any, rank: int | None = None) -> None:
    """Say that every rank runs this function on its shards of values of these whole types."""
    found: list[Any] = [function_frame().resolve(ty) for ty in (*parameters, result)]
    if None in found:
        raise ScriptError("R.dist.spmd takes complete types")
    whole = FunctionType.from_lists(found[:-1], found[-1:])
    function_frame().attrs[ops.SPMD] = ops.Spmd(lookup_mesh(device_mesh), whole, rank).attribute()


def redistribute_replica_to_shard(
    input: Any, num_workers: int | None = None, axis: int = 0, *, device_mesh: Any = None, mesh_axis: int = 0
) -> Var:
    """This rank's part of a tensor that it holds whole."""
    from xtir.script.ir_builder.relax.collectives import emit

    return emit(ops.ReplicaToShardOp, input, device_mesh, mesh_axis, num_workers, axis)
