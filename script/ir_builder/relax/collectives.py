"""`R.ccl`: exchanges of the ranks' own tensors, along an axis of a mesh.

The mesh defaults to the module's first, or else to a row of `num_workers` ranks.
"""

from __future__ import annotations

from typing import Any

from xtir.dialects.errors import ScriptError
from xtir.dialects.relax import distributed as ops
from xtir.dialects.relax.meshes import Mesh
from xtir.script.ir_builder.relax.expr import Var
from xtir.script.ir_builder.relax.frames import add, value_of
from xtir.script.ir_builder.relax.meshes import lookup_mesh, module_meshes

__all__ = ["allgather", "allreduce", "broadcast_from_worker0", "reduce_scatter", "scatter_from_worker0"]


def emit(
    kind: type[ops.CollectiveOp], x: Any, device_mesh: Any, mesh_axis: int, num_workers: int | None = None,
    axis: int = 0, op_type: str = "sum",
) -> Var:  # fmt: skip
    if not isinstance(mesh_axis, int) or not isinstance(axis, int):
        raise ScriptError("axis and mesh_axis are integers")
    if device_mesh is None and num_workers is not None and not module_meshes():
        mesh = Mesh.of([num_workers])
    else:
        mesh = lookup_mesh("mesh[0]" if device_mesh is None else device_mesh)
    if num_workers is not None and mesh.shape[mesh_axis:][:1] not in ((), (num_workers,)):
        raise ScriptError(
            f"num_workers is {num_workers}, but the mesh axis has {mesh.shape[mesh_axis]} ranks"
        )
    rank = len(ops.tensor_of(source := value_of(x)).shape)
    return add(kind.get(source, mesh, mesh_axis, axis + rank * (-rank <= axis < 0), op_type))


def allreduce(
    x: Any, op_type: str = "sum", in_group: bool = True, *, device_mesh: Any = None, mesh_axis: int = 0
) -> Var:
    """The "sum", "prod", "min", "max" or "avg" of the ranks' tensors. A mesh axis is the only group."""
    return emit(ops.AllReduceOp, x, device_mesh, mesh_axis, op_type=op_type)


def allgather(
    x: Any, num_workers: int | None = None, in_group: bool = True, *, axis: int = 0, device_mesh: Any = None,
    mesh_axis: int = 0,
) -> Var:  # fmt: skip
    """The ranks' tensors, joined along `axis`."""
    return emit(ops.AllGatherOp, x, device_mesh, mesh_axis, num_workers, axis)


def reduce_scatter(
    x: Any, op_type: str = "sum", *, axis: int = 0, device_mesh: Any = None, mesh_axis: int = 0
) -> Var:
    """This rank's part, along `axis`, of what `allreduce` gives."""
    return emit(ops.ReduceScatterOp, x, device_mesh, mesh_axis, None, axis, op_type)


def broadcast_from_worker0(x: Any, *, device_mesh: Any = None, mesh_axis: int = 0) -> Var:
    """The first rank's tensor."""
    return emit(ops.BroadcastOp, x, device_mesh, mesh_axis)


def scatter_from_worker0(
    x: Any, num_workers: int | None = None, axis: int = 0, *, device_mesh: Any = None, mesh_axis: int = 0
) -> Var:
    """This rank's part, along `axis`, of the first rank's tensor."""
    return emit(ops.ScatterOp, x, device_mesh, mesh_axis, num_workers, axis)
