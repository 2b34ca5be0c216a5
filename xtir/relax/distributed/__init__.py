"""Tensors on a mesh of MPI ranks."""

from xtir.relax.distributed import transform
from xtir.script.ir_builder.relax.distributed import DeviceMesh, DTensorType, device_mesh
from xtir.script.ir_builder.relax.meshes import Placement, PlacementSpec

__all__ = ["DTensorType", "DeviceMesh", "Placement", "PlacementSpec", "device_mesh", "transform"]
