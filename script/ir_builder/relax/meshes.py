"""Meshes and placements as programs write them."""

from __future__ import annotations

import re
from collections.abc import Sequence
from dataclasses import dataclass

from xtir.dialects.ir import GlobalInfo
from xtir.dialects.relax.meshes import Mesh, Sharding, placement_of, placement_text
from xtir.dialects.support.errors import ScriptError
from xtir.script.ir_builder.ir import enclosing_module


@dataclass(frozen=True)
class PlacementSpec:
    """How a tensor lies along one axis of a mesh. `axis` is None if it is replicated."""

    axis: int | None

    @staticmethod
    def sharding(axis: int) -> PlacementSpec:
        return PlacementSpec(axis)

    @staticmethod
    def replica() -> PlacementSpec:
        return PlacementSpec(None)


@dataclass(frozen=True, init=False)
class Placement:
    """A `PlacementSpec` for each axis of a mesh. Text such as "S[0], R" does as well."""

    dim_specs: tuple[PlacementSpec, ...]

    def __init__(self, dim_specs: Sequence[PlacementSpec] | str) -> None:
        if isinstance(dim_specs, str):
            dim_specs = [PlacementSpec(axis) for axis in placement_of(dim_specs)]
        object.__setattr__(self, "dim_specs", tuple(dim_specs))

    @staticmethod
    def from_text(text: str) -> Placement:
        return Placement(text)

    def __str__(self) -> str:
        return placement_text(spec.axis for spec in self.dim_specs)


def module_meshes(key: str = "mesh") -> list[GlobalInfo]:
    frame = enclosing_module()
    if frame is None:
        return []
    return frame.global_infos.get(key, [])


def lookup_mesh(given: object) -> Mesh:
    """A mesh, or a name such as "mesh[0]" among the module's global infos."""
    if isinstance(given, str) and (named := re.fullmatch(r"(\w+)\[(\d{1,9})\]", given)):
        infos = module_meshes(named[1])
        if int(named[2]) >= len(infos):
            raise ScriptError(f"the module has no {given}; add an R.device_mesh with I.module_global_infos")
        given = infos[int(named[2])]
    if isinstance(given, Mesh):
        return given
    if not isinstance(given, GlobalInfo) or given.kind != "mesh":
        raise ScriptError('expected a mesh: an R.device_mesh(...), or a name such as "mesh[0]"')
    return Mesh.of(given.shape, given.device_ids)


def sharding_for(device_mesh: object, placement: object) -> Sharding:
    return Sharding(lookup_mesh(device_mesh), placement_of(str(placement)))
