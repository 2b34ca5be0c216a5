"""`R.ccl`: exchanges of the ranks' own tensors, along an axis of a mesh.

The mesh defaults to the module's first, or else to a row of `num_workers` ranks.
"""

from __future__ import annotations

from xtir.dialects.relax import distributed as ops
from xtir.dialects.relax.meshes import Mesh
from xtir.dialects.support.errors import ScriptError
from xtir.script.ir_builder.relax.expr import Var
from xtir.script.ir_builder.relax.frames import add, value_of
from xtir.script.ir_builder.relax.meshes import lookup_mesh, module_meshes

__all__ = ["allgather", "allreduce", "broadcast_from_worker0", "reduce_scatter", "scatter_from_worker0"]


def _mesh_for(device_mesh: object, num_workers: int | None) -> Mesh:
    if device_mesh is not None:
        return lookup_mesh(device_mesh)
    if num_workers is not None and not module_meshes():
        return Mesh.of([num_workers])
    return lookup_mesh("mesh[0]")


def emit(
    kind: type[ops.CollectiveOp],
    x: object,
    device_mesh: object,
    mesh_axis: int,
    num_workers: int | None = None,
    axis: int = 0,
    op_type: str = "sum",
) -> Var:
    if not isinstance(mesh_axis, int) or not isinstance(axis, int):
        raise ScriptError("axis and mesh_axis are integers")
    mesh = _mesh_for(device_mesh, num_workers)
    has_axis = -len(mesh.shape) <= mesh_axis < len(mesh.shape)
    if has_axis and num_workers not in (None, mesh.shape[mesh_axis]):
        raise ScriptError(
            f"num_workers is {num_workers}, but the mesh axis has {mesh.shape[mesh_axis]} ranks"
        )
    source = value_of(x)
    rank = len(ops.tensor_of(source).shape)
    if -rank <= axis < 0:
        axis += rank
    return add(kind.get(source, mesh, mesh_axis, axis, op_type))


def allreduce(
    x: object, op_type: str = "sum", in_group: bool = True, *, device_mesh: object = None, mesh_axis: int = 0
) -> Var:
    """The "sum", "prod", "min", "max" or "avg" of the ranks' tensors. A mesh axis is the only group."""
    return emit(ops.AllReduceOp, x, device_mesh, mesh_axis, op_type=op_type)


def allgather(
    x: object,
    num_workers: int | None = None,
    in_group: bool = True,
    *,
    axis: int = 0,
    device_mesh: object = None,
    mesh_axis: int = 0,
) -> Var:
    """The ranks' tensors, joined along `axis`."""
    return emit(ops.AllGatherOp, x, device_mesh, mesh_axis, num_workers, axis)


def reduce_scatter(
    x: object, op_type: str = "sum", *, axis: int = 0, device_mesh: object = None, mesh_axis: int = 0
) -> Var:
    """This rank's part, along `axis`, of what `allreduce` gives."""
    return emit(ops.ReduceScatterOp, x, device_mesh, mesh_axis, None, axis, op_type)


def broadcast_from_worker0(x: object, *, device_mesh: object = None, mesh_axis: int = 0) -> Var:
    """The first rank's tensor."""
    return emit(ops.BroadcastOp, x, device_mesh, mesh_axis)


def scatter_from_worker0(
    x: object,
    num_workers: int | None = None,
    axis: int = 0,
    *,
    device_mesh: object = None,
    mesh_axis: int = 0,
) -> Var:
    """This rank's part, along `axis`, of the first rank's tensor."""
    return emit(ops.ScatterOp, x, device_mesh, mesh_axis, num_workers, axis)
