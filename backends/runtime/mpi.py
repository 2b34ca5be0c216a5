"""This process among the ranks of an MPI job, and the collectives that compiled plans call."""

from __future__ import annotations

import atexit
import ctypes
import os
import sys
import time
from collections.abc import Sequence
from functools import cache
from typing import Any, NoReturn

import numpy as np

from xtir.dialects.errors import ExecutionError, XtirError
from xtir.dialects.plan import COLLECTIVE_DTYPES, COLLECTIVES
from xtir.dialects.relax.meshes import Mesh
from xtir.dialects.target import thread_count

_LAUNCHED = ("PMI_SIZE", "PMIX_RANK", "OMPI_COMM_WORLD_SIZE")
_RANKS_HERE = ("MPI_LOCALNRANKS", "OMPI_COMM_WORLD_LOCAL_SIZE")
_PATIENCE = 2.0
"""Seconds that a failed rank waits for the others to finish a call, before it ends the job."""


def is_launched() -> bool:
    return any(name in os.environ for name in _LAUNCHED) or "mpi4py.MPI" in sys.modules


class World:
    """Every step that the ranks take together starts with `agree`, so none waits for one that has failed."""

    def __init__(self) -> None:
        try:
            from mpi4py import MPI
        except (ImportError, RuntimeError) as error:
            raise XtirError(f"running on a mesh needs MPI ({error}); pip install 'xtir[mpi]'") from None
        self.mpi, self.control = MPI, MPI.COMM_WORLD.Dup()
        self.rank, self.size = self.control.Get_rank(), self.control.Get_size()
        self.mesh: Mesh | None = None
        self.sent = 0
        self._groups: dict[tuple[Mesh, int], Any] = {}
        self._ended: str | None = None
        atexit.register(self._leave)

    def _leave(self) -> None:
        if self._ended is None and not self.mpi.Is_finalized():
            self._exchange("it has exited", 0, is_leaving=True)

    def _exchange(
        self, problem: str | None, key: int, is_leaving: bool = False, wait: float | None = None
    ) -> Any:
        """What is wrong, if anything is on any rank."""
        own = np.array([problem is not None, is_leaving, key, -key], np.int64)
        request = self.control.Iallreduce(own, found := np.empty_like(own), self.mpi.MAX)
        end = time.monotonic() + (wait or 0)
        while wait is not None and not request.Test():
            if time.monotonic() > end:
                self.abort(str(problem))
            time.sleep(0.001)
        request.Wait()
        if not found[0]:
            return (
                None
                if found[2] == -found[3]
                else "the ranks differ in the function that they call, or in its sizes"
            )
        rank, text = next(pair for pair in enumerate(self.control.allgather(problem)) if pair[1] is not None)
        self._ended = f"rank {rank} failed: {text}" if found[1] else None
        return f"rank {rank} failed: {text}"

    def agree(self, error: BaseException | None = None, key: int = 0, *, midway: bool = False) -> None:
        """Raise on all ranks if any has an `error`, has exited, or gives another `key`.

        After an error `midway`, the others may be inside a collective, which only ending the job interrupts.
        """
        wait = _PATIENCE if midway and error is not None else None
        own = None if error is None else str(error) or type(error).__name__
        problem = self._ended or self._exchange(own, key, wait=wait)
        if error is not None:
            raise error
        if problem is not None:
            raise ExecutionError(problem)

    def abort(self, message: str) -> NoReturn:
        print(f"error: rank {self.rank} failed: {message}", file=sys.stderr, flush=True)
        time.sleep(0.1)  # for the launcher to pass the message on
        self.control.Abort(1)
        os._exit(1)

    def collect(self, value: Any) -> list[Any]:
        """Every rank's value, on every rank."""
        from mpi4py.util import pkl5

        self.agree()
        return pkl5.Intracomm(self.control).allgather(value)

    def use(self, mesh: Mesh) -> None:
        self.mesh = mesh
        for axis in (axis for axis in range(len(mesh.shape)) if (mesh, axis) not in self._groups):
            first, place = mesh.group(self.rank, axis)[0], mesh.coordinate(self.rank, axis)
            self._groups[mesh, axis] = self.control.Split(first, place)

    def run(self, kind: str, mesh_axis: int, dtype: str, source: int, destination: int, length: int) -> None:
        """`length` is that of the source, in bytes. `sent` grows by what a ring would send from this rank."""
        assert self.mesh is not None
        group, parts = self._groups[self.mesh, mesh_axis], self.mesh.shape[mesh_axis]
        name, _, combiner = kind.partition(" ")
        made = length * parts if name == "allgather" else length // parts if "scatter" in name else length
        given, out = (
            np.frombuffer(self.mpi.buffer.fromaddress(address, size), dtype)
            for address, size in ((source, length), (destination, made))
        )
        is_first, combine = group.Get_rank() == 0, self.mpi.PROD if combiner == "prod" else self.mpi.SUM
        if name == "allreduce":
            group.Allreduce(given, out, combine)
            self.sent += 2 * length * (parts - 1) // parts
        elif name == "reduce_scatter":
            group.Reduce_scatter_block(given, out, combine)
            self.sent += made * (parts - 1)
        elif name == "allgather":
            group.Allgather(given, out)
            self.sent += length * (parts - 1)
        elif name == "scatter":
            group.Scatter(given, out)
            self.sent += made * (parts - 1) * is_first
        else:
            out[:] = given
            group.Bcast(out)
            self.sent += length * (group.Get_rank() < parts - 1)


@cache
def world() -> World:
    """Joins the job. Unless XTIR_NUM_THREADS is set, the ranks on a machine share its CPUs."""
    here = next((os.environ[name] for name in _RANKS_HERE if name in os.environ), "")
    if here.isdecimal() and int(here) > 1 and not os.environ.get("XTIR_NUM_THREADS", "").strip():
        os.environ["XTIR_NUM_THREADS"] = str(max(min(thread_count(), (os.cpu_count() or 1) // int(here)), 1))
    return World()


def own_rank() -> int:
    return world().rank if is_launched() else 0


def require_ranks(meshes: Sequence[Mesh], subject: str, at: Any = None) -> None:
    size = world().size if is_launched() else 1
    for mesh in (mesh for mesh in meshes if mesh.size != size):
        raise XtirError(
            f"{subject} needs {mesh.size} ranks for its mesh {list(mesh.shape)}, but "
            f"{'1 is' if size == 1 else f'{size} are'} running; start it with `mpiexec -n {mesh.size}`",
            at,
        )


@ctypes.CFUNCTYPE(None, *[ctypes.c_int64] * 6)
def collective(kind: int, mesh_axis: int, dtype: int, source: int, destination: int, length: int) -> None:
    """What a plan calls."""
    try:
        if length:
            world().run(COLLECTIVES[kind], mesh_axis, COLLECTIVE_DTYPES[dtype], source, destination, length)
    except BaseException as error:  # it cannot pass through the plan
        world().abort(f"{COLLECTIVES[kind]}: {error or type(error).__name__}")
