"""When the temporaries of a region are in use, and where they can lie in one arena."""

from __future__ import annotations

import math
from collections.abc import Iterable
from dataclasses import dataclass, field
from typing import NamedTuple

from xdsl.dialects.func import FuncOp
from xdsl.ir import Block, Operation

from xtir.dialects import tirx
from xtir.dialects.core import buffers
from xtir.dialects.index.integers import round_up
from xtir.dialects.kernels.rewriting import (
    find,
    users,
)
from xtir.dialects.support.dtypes import DType
from xtir.passes.analysis.accesses import (
    Analysis,
    users_of,
)

VTCM = "global.vtcm"
_ALIGNMENT = 64


def _lifetime(alloc: tirx.AllocOp, block: Block, places: dict[Operation, int]) -> tuple[int, int]:
    direct = users_of(alloc.buffer) or [alloc]
    through_pointers = users(*(op.result for op in direct if isinstance(op, tirx.AddressOp)))
    statements = [block.find_ancestor_op_in_block(op) for op in direct + through_pointers]
    numbers = [places[statement] for statement in statements if statement is not None]
    if not all(isinstance(op, tirx.CallOp) for op in through_pointers):  # the pointer escapes
        return min(numbers), len(places)
    return min(numbers), max(numbers)


def lifetimes(block: Block, allocs: Iterable[tirx.AllocOp]) -> dict[tirx.AllocOp, tuple[int, int]]:
    """The first and the last op of `block` that use each of its buffers, in the order of first uses."""
    places = {op: number for number, op in enumerate(block.ops)}
    found = {alloc: _lifetime(alloc, block, places) for alloc in allocs}
    return dict(sorted(found.items(), key=lambda item: item[1]))


@dataclass
class Arena:
    """The scratch buffers of one thread and one type, each with its offset in elements."""

    offsets: dict[tirx.AllocOp, int] = field(default_factory=dict)
    size: int = 0


class _Claim(NamedTuple):
    """The elements of an arena that a buffer has, until the op numbered `last_user`."""

    arena: Arena
    start: int
    end: int
    last_user: float


class Scratch:
    """The layout of a function's `global.vtcm` buffers. Those that are never in use at once overlap."""

    def __init__(self, function: FuncOp) -> None:
        self.arenas: dict[tuple[Block, DType], Arena] = {}
        self.unbounded: list[tirx.AllocOp] = []
        self._analysis = Analysis(function)
        if any(buffers.scope_of(op.buffer) == VTCM for op in find(function, tirx.AllocOp)):
            self._place(function.body.block, function.body.block, [])

    @property
    def bytes(self) -> int:
        return sum(arena.size * dtype.bytes for (_, dtype), arena in self.arenas.items())

    def _size(self, op: tirx.AllocOp) -> int | None:
        context = self._analysis.at(op)
        size = 1
        for extent in op.shape:
            bound = context.facts.upper_bound(context.resolve(extent))
            if bound is None:
                return None
            size *= max(bound, 0)
        return size

    def _claim(self, alloc: tirx.AllocOp, home: Block, last_user: int, taken: list[_Claim]) -> None:
        """Put a buffer in the first gap that holds it."""
        size = self._size(alloc)
        if size is None:
            self.unbounded.append(alloc)
            return
        dtype = buffers.dtype_of(alloc.buffer)
        arena = self.arenas.setdefault((home, dtype), Arena())
        start = 0
        for first, end in sorted((claim.start, claim.end) for claim in taken if claim.arena is arena):
            if first < start + size:
                start = max(start, round_up(end, _ALIGNMENT // dtype.bytes))
        arena.offsets[alloc] = start
        arena.size = max(arena.size, start + size)
        taken.append(_Claim(arena, start, start + size, last_user))

    def _place(self, block: Block, home: Block, taken: list[_Claim]) -> None:
        own = [op for op in block.ops if isinstance(op, tirx.AllocOp) and buffers.scope_of(op.buffer) == VTCM]
        starting: dict[int, list[tuple[tirx.AllocOp, int]]] = {}
        for alloc, (first_user, last_user) in lifetimes(block, own).items():
            starting.setdefault(first_user, []).append((alloc, last_user))
        for number, op in enumerate(block.ops):
            taken = [claim for claim in taken if claim.last_user >= number]
            for alloc, last_user in starting.get(number, []):
                self._claim(alloc, home, last_user, taken)
            is_concurrent = isinstance(op, tirx.ForOp) and op.kind not in ("serial", "unrolled")
            for region in op.regions:
                throughout = [claim._replace(last_user=math.inf) for claim in taken]
                self._place(region.block, region.block if is_concurrent else home, throughout)
