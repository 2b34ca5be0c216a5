"""A compiled function on a mesh as a Python callable."""

from __future__ import annotations

import zlib
from collections.abc import Sequence
from typing import Any

from xdsl.ir import Attribute

from xtir.backends.runtime import mpi
from xtir.backends.runtime.graph import Graph
from xtir.backends.runtime.tensors import Tensor
from xtir.dialects import plan, relax
from xtir.dialects.errors import ArgumentError, ExecutionError, XtirError
from xtir.dialects.relax import types
from xtir.dialects.relax.interface import Interface, shapes_of
from xtir.dialects.relax.shards import shard_of, whole_of
from xtir.dialects.signature import source_of_copy


def _copies(leaves: Sequence[Attribute]) -> dict[int, list[tuple[int, int]]]:
    """For each replicated tensor, by its number, pairs of ranks that hold the same part of it."""
    found: dict[int, list[tuple[int, int]]] = {}
    for number, leaf in enumerate(leaves):
        for mesh, placement in types.shardings(leaf):
            axes = [axis for axis, cut in enumerate(placement) if cut is None]
            pairs = [(mesh.group(rank, axis)[0], rank) for axis in axes for rank in mesh.device_ids]
            pairs = [(first, rank) for first, rank in pairs if first != rank]
            if pairs:
                found[number] = pairs
    return found


class ShardedGraph(Graph):
    """Every rank calls it, in the same order, with its own shards, and gets its own shards of the result."""

    def __init__(self, name: str, header: Attribute, *rest: Any) -> None:
        super().__init__(name, header, *rest)
        spmd = plan.Header.of(header).on_mesh
        assert spmd is not None
        self.spmd, self.mesh = spmd, spmd.mesh
        self.whole = Interface(name, self.interface.names, spmd.whole.inputs.data)
        self._copies = _copies(self.whole.leaves)
        self.bytes_sent = 0
        """What this rank sent in its last call, counted as a ring algorithm would send it."""

    @property
    def rank(self) -> int:
        mpi.require_ranks([self.mesh], self.interface.name)
        return mpi.own_rank()

    def __call__(self, /, *arguments: Any, **named: Any) -> Any:
        rank, name = self.rank, self.interface.name
        if self.mesh.size == 1:
            return super().__call__(*arguments, **named)
        world = mpi.world()
        error = result = None
        key = 0
        leaves: list[Any] = []
        try:
            if self.spmd.rank not in (None, rank):
                raise ExecutionError(
                    f"{name} was compiled for rank {self.spmd.rank}, but this is rank {rank}"
                )
            leaves = self.interface.collect(arguments, named)
            key = zlib.crc32(repr((name, self.solved(leaves)[1])).encode())
        except XtirError as refusal:
            error = refusal
        world.agree(error, key)
        self._require_equal_copies(leaves)
        world.use(self.mesh)
        before = world.sent
        try:
            result = super().__call__(*arguments, **named)
        except BaseException as failure:  # also that of a signal handler, such as KeyboardInterrupt
            error = failure
        self.bytes_sent = world.sent - before
        world.agree(error, midway=True)
        return result

    def _require_equal_copies(self, leaves: list[Any]) -> None:
        """Every rank sees all the checksums, so all of them raise or none does."""
        if not self._copies:
            return
        own = {number: zlib.crc32(leaves[number].reshape(-1).view("uint8")) for number in self._copies}
        checksums = mpi.world().control.allgather(own)
        for number, pairs in self._copies.items():
            for first, second in pairs:
                if checksums[first][number] != checksums[second][number]:
                    raise ArgumentError(
                        f"argument {self.whole.labels[number]} of {self.interface.name} is replicated, but "
                        f"ranks {first} and {second} pass different values; pass the same, "
                        "or give it a placement that splits it"
                    )

    def shards(self, /, *arguments: Any, **named: Any) -> list[Any]:
        """This rank's arguments, from the whole ones. Of a memory-mapped array only its shard is read."""
        leaves, rank = self.whole.collect(arguments, named), self.rank
        wholes = self.whole.assembled(leaves, self.whole.solve(shapes_of(leaves)))
        try:
            return [
                shard_of(type, whole, rank, name)
                for name, type, whole in zip(self.whole.names, self.whole.parameters, wholes)
            ]
        except ExecutionError as error:
            raise ArgumentError(error.message) from None

    def gather(self, result: Any) -> Any:
        """The whole result, from each rank's shards of it. Every rank calls this, and gets it."""
        return self.joined(self.spmd.whole.outputs.data[0], result)

    def joined(self, type: Attribute, value: Any) -> Any:
        if isinstance(type, relax.TupleType):
            return tuple(map(self.joined, type.data, value))
        if not any(sharding.is_split for sharding in types.shardings(type)):
            return value
        return whole_of(type, mpi.world().collect(source_of_copy(value))).view(Tensor)
