"""Picks one rank's part of a module that runs on a mesh."""

from __future__ import annotations

from xtir.backends.runtime import mpi
from xtir.dialects.relax.distributed import meshes_in
from xtir.dialects.relax.meshes import Mesh
from xtir.passes.dist.lower_to_rank import LowerToRank
from xtir.passes.graph_pipeline import TO_SPMD
from xtir.passes.manager.module import IRModule
from xtir.passes.manager.sequences import Sequential


def meshes_of(mod: IRModule) -> list[Mesh]:
    return [mesh for func in mod.functions.values() for mesh in meshes_in(func.op)]


def for_rank(mod: IRModule, rank: int) -> IRModule:
    """A module on a mesh as one rank runs it, with that rank's part of the weights."""
    return Sequential([*TO_SPMD, LowerToRank(rank)], name="for_rank")(mod)


def for_this_rank(mod: IRModule) -> IRModule:
    """Outside an MPI job that is rank 0."""
    meshes = meshes_of(mod)
    if not meshes:
        return mod
    if mpi.is_launched() and mpi.world().size > 1:
        mpi.require_ranks(meshes, "the module")
    return for_rank(mod, mpi.own_rank())
