"""Calls a function on a mesh, in step with the other ranks."""

from __future__ import annotations

import zlib
from collections.abc import Callable, Mapping, Sequence
from typing import Any

import numpy as np

from xtir.backends.runtime import mpi
from xtir.backends.runtime.function import Arrays
from xtir.backends.runtime.native import NativeFunction
from xtir.dialects.relax.meshes import Mesh, Sharding
from xtir.dialects.relax.shards import shard_of, whole_of
from xtir.dialects.relax.types import TensorType
from xtir.dialects.signature import Argument, Leaf, Signature, Tree, source_of_copy
from xtir.dialects.support.errors import ArgumentError, ExecutionError, XtirError
from xtir.dialects.support.tensors import Tensor


class ShardedFunction(NativeFunction):
    """Every rank calls it, in the same order, with its own shards, and gets its own shards of the result."""

    def __init__(self, signature: Signature, entry: Callable[..., Arrays | int]) -> None:
        super().__init__(signature, entry, direct=False)
        assert signature.ranks is not None
        self.mesh = Mesh(signature.ranks.shape, signature.ranks.device_ids)
        self.whole = signature.ranks.whole
        self.bytes_sent = 0
        """What this rank sent in its last call, counted as a ring algorithm would send it."""
        self._only_rank = signature.ranks.only
        self._copies: dict[int, list[tuple[int, int]]] = {}
        """For each replicated tensor, by its number, pairs of ranks that hold the same part of it."""
        for number, leaf in enumerate(self.whole.leaves):
            if pairs := self._ranks_with_copies(leaf):
                self._copies[number] = pairs

    def _ranks_with_copies(self, leaf: Leaf) -> list[tuple[int, int]]:
        pairs: list[tuple[int, int]] = []
        for mesh_axis, cut in enumerate(leaf.placement or ()):
            for rank in self.mesh.device_ids:
                first = self.mesh.group(rank, mesh_axis)[0]
                if cut is None and first != rank:
                    pairs.append((first, rank))
        return pairs

    @property
    def rank(self) -> int:
        mpi.require_ranks([self.mesh], self.signature.name)
        return mpi.own_rank()

    def sharding(self, leaf: Leaf) -> Sharding:
        """That of a leaf of `whole`."""
        if leaf.placement is None:
            return Sharding.replicated(self.mesh)
        return Sharding(self.mesh, leaf.placement)

    def run(self, arguments: Sequence[object], named: Mapping[str, object]) -> Arrays:
        rank = self.rank
        if self.mesh.size == 1:
            return super().run(arguments, named)
        values = self._agree_on(arguments, named, rank)
        self._require_equal_copies(values)
        world = mpi.world()
        world.use(self.mesh)
        before = world.sent
        results: Arrays = ()
        error = None
        try:
            results = self.enter(values)
        except BaseException as failure:  # also that of a signal handler, such as KeyboardInterrupt
            error = failure
        self.bytes_sent = world.sent - before
        world.agree(error, midway=True)
        return results

    def _agree_on(
        self, arguments: Sequence[object], named: Mapping[str, object], rank: int
    ) -> list[Argument]:
        """The checked arguments. No rank goes on unless all can, with the same function and sizes."""
        name = self.signature.name
        try:
            if self._only_rank not in (None, rank):
                raise ExecutionError(
                    f"{name} was compiled for rank {self._only_rank}, but this is rank {rank}"
                )
            values, sizes = self.signature.check(*arguments, **named)
        except XtirError as refusal:
            mpi.world().agree(refusal)
            raise
        mpi.world().agree(key=zlib.crc32(repr((name, *sizes.values())).encode()))
        return values

    def _require_equal_copies(self, values: Sequence[Argument]) -> None:
        """Every rank sees all the checksums, so all of them raise or none does."""
        if not self._copies:
            return
        own: dict[int, int] = {}
        for number in self._copies:
            own[number] = zlib.crc32(np.asarray(values[number]).reshape(-1).view("uint8").data)
        checksums = mpi.world().control.allgather(own)
        for number, pairs in self._copies.items():
            for first, second in pairs:
                if checksums[first][number] != checksums[second][number]:
                    raise ArgumentError(
                        f"argument {self.whole.leaves[number].name} of {self.whole.name} is replicated, but "
                        f"ranks {first} and {second} pass different values; pass the same, "
                        "or give it a placement that splits it"
                    )

    def _type(self, leaf: Leaf) -> TensorType:
        return TensorType.of(leaf.dims, leaf.dtype, sharding=self.sharding(leaf))

    def shards(self, /, *arguments: object, **named: object) -> list[Any]:
        """This rank's arguments, from the whole ones. Of a memory-mapped array only its shard is read."""
        values, _ = self.whole.check(*arguments, **named)
        for number, leaf in enumerate(self.whole.leaves):
            if leaf.is_tensor:
                try:
                    values[number] = shard_of(self._type(leaf), values[number], self.rank, leaf.name)
                except ExecutionError as error:
                    raise ArgumentError(error.message) from None
        return self.whole.arguments_of(values)

    def gather(self, result: object) -> Any:
        """The whole result, from each rank's shards of it. Every rank calls this, and gets it."""
        assert self.whole.result is not None
        return self._joined(self.whole.result, self.whole.results, result)

    def gather_arguments(self, arguments: Sequence[object]) -> list[Any]:
        """The inverse of `shards`."""
        return list(self._joined(self.whole.parameters, self.whole.leaves, arguments))

    def _joined(self, tree: Tree, leaves: Sequence[Leaf], value: Any) -> Any:
        if isinstance(tree, tuple):
            return tuple(self._joined(field, leaves, item) for field, item in zip(tree, value))
        if not self.sharding(leaves[tree]).is_split:
            return value
        shards = mpi.world().collect(source_of_copy(value))
        return whole_of(self._type(leaves[tree]), shards).view(Tensor)
