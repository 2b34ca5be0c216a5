"""This process among the ranks of an MPI job, and the collectives that compiled plans call."""

from __future__ import annotations

import atexit
import ctypes
import os
import sys
import time
from collections.abc import Sequence
from functools import cache
from typing import TYPE_CHECKING, NoReturn, TypeVar

import numpy as np
from xdsl.ir import Operation

from xtir.dialects.plan import COLLECTIVE_DTYPES, COLLECTIVES
from xtir.dialects.relax.meshes import Mesh
from xtir.dialects.support.errors import ExecutionError, XtirError
from xtir.dialects.support.target import thread_count

if TYPE_CHECKING:
    from mpi4py.MPI import Comm, Request

_Value = TypeVar("_Value")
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
        self.mpi = MPI
        self.control = MPI.COMM_WORLD.Dup()
        self.rank = self.control.Get_rank()
        self.size = self.control.Get_size()
        self.mesh: Mesh | None = None
        self.sent = 0
        self._groups: dict[tuple[Mesh, int], Comm] = {}
        self._ended: str | None = None
        atexit.register(self._leave)

    def _leave(self) -> None:
        if self._ended is None and not self.mpi.Is_finalized():
            self._exchange("it has exited", 0, is_leaving=True)

    def _wait_or_abort(self, request: Request, problem: str) -> None:
        end = time.monotonic() + _PATIENCE
        while not request.Test():
            if time.monotonic() > end:
                self.abort(problem)
            time.sleep(0.001)

    def _exchange(
        self, problem: str | None, key: int, is_leaving: bool = False, midway: bool = False
    ) -> str | None:
        """What is wrong, if anything is on any rank."""
        own = np.array([problem is not None, is_leaving, key, -key], np.int64)
        largest = np.empty_like(own)
        request = self.control.Iallreduce(own, largest, self.mpi.MAX)
        if midway and problem is not None:
            self._wait_or_abort(request, problem)
        request.Wait()
        any_problem, any_leaving, highest_key, negated_lowest_key = largest
        if any_problem:
            problems = self.control.allgather(problem)
            rank = next(rank for rank, text in enumerate(problems) if text is not None)
            message = f"rank {rank} failed: {problems[rank]}"
            if any_leaving:
                self._ended = message
            return message
        if highest_key != -negated_lowest_key:
            return "the ranks differ in the function that they call, or in its sizes"
        return None

    def agree(self, error: BaseException | None = None, key: int = 0, *, midway: bool = False) -> None:
        """Raise on all ranks if any has an `error`, has exited, or gives another `key`.

        After an error `midway`, the others may be inside a collective, which only ending the job interrupts.
        """
        own = None
        if error is not None:
            own = str(error) or type(error).__name__
        problem = self._ended or self._exchange(own, key, midway=midway)
        if error is not None:
            raise error
        if problem is not None:
            raise ExecutionError(problem)

    def abort(self, message: str) -> NoReturn:
        print(f"error: rank {self.rank} failed: {message}", file=sys.stderr, flush=True)
        time.sleep(0.1)  # for the launcher to pass the message on
        self.control.Abort(1)
        os._exit(1)

    def collect(self, value: _Value) -> list[_Value]:
        """Every rank's value, on every rank."""
        from mpi4py.util import pkl5

        self.agree()
        return pkl5.Intracomm(self.control).allgather(value)

    def use(self, mesh: Mesh) -> None:
        self.mesh = mesh
        for axis in range(len(mesh.shape)):
            if (mesh, axis) not in self._groups:
                first = mesh.group(self.rank, axis)[0]
                self._groups[mesh, axis] = self.control.Split(first, mesh.coordinate(self.rank, axis))

    def run(self, kind: str, mesh_axis: int, dtype: str, source: int, destination: int, length: int) -> None:
        """`length` is that of the source, in bytes. `sent` grows by what a ring would send from this rank."""
        assert self.mesh is not None
        group = self._groups[self.mesh, mesh_axis]
        parts = self.mesh.shape[mesh_axis]
        name, _, combiner = kind.partition(" ")
        combine = self.mpi.PROD if combiner == "prod" else self.mpi.SUM
        part = length // parts

        def array(address: int, size: int) -> np.ndarray:
            return np.asarray(self.mpi.buffer.fromaddress(address, size)).view(dtype)

        given = array(source, length)
        match name:
            case "allreduce":
                group.Allreduce(given, array(destination, length), combine)
                self.sent += 2 * length * (parts - 1) // parts
            case "reduce_scatter":
                group.Reduce_scatter_block(given, array(destination, part), combine)
                self.sent += part * (parts - 1)
            case "allgather":
                group.Allgather(given, array(destination, length * parts))
                self.sent += length * (parts - 1)
            case "scatter":
                group.Scatter(given, array(destination, part))
                if group.Get_rank() == 0:
                    self.sent += part * (parts - 1)
            case _:
                copy = array(destination, length)
                copy[:] = given
                group.Bcast(copy)
                if group.Get_rank() < parts - 1:
                    self.sent += length


@cache
def world() -> World:
    """Joins the job. Unless XTIR_NUM_THREADS is set, the ranks on a machine share its CPUs."""
    here = next((os.environ[name] for name in _RANKS_HERE if name in os.environ), "")
    if here.isdecimal() and int(here) > 1 and not os.environ.get("XTIR_NUM_THREADS", "").strip():
        share = (os.cpu_count() or 1) // int(here)
        os.environ["XTIR_NUM_THREADS"] = str(max(min(thread_count(), share), 1))
    return World()


def own_rank() -> int:
    return world().rank if is_launched() else 0


def require_ranks(meshes: Sequence[Mesh], subject: str, at: Operation | None = None) -> None:
    size = world().size if is_launched() else 1
    running = "1 is" if size == 1 else f"{size} are"
    for mesh in meshes:
        if mesh.size != size:
            raise XtirError(
                f"{subject} needs {mesh.size} ranks for its mesh {list(mesh.shape)}, but {running} running; "
                f"start it with `mpiexec -n {mesh.size}`",
                at,
            )


@ctypes.CFUNCTYPE(None, *[ctypes.c_int64] * 6)
def collective(kind: int, mesh_axis: int, dtype: int, source: int, destination: int, length: int) -> None:
    """What a plan calls."""
    try:
        if length:
            world().run(COLLECTIVES[kind], mesh_axis, COLLECTIVE_DTYPES[dtype], source, destination, length)
    except BaseException as error:  # it cannot pass through the plan
        world().abort(f"{COLLECTIVES[kind]}: {str(error) or type(error).__name__}")
