"""When the temporaries of a region are in use, and where they can lie in one arena."""

from __future__ import annotations

import math
from collections.abc import Iterable
from dataclasses import dataclass, field

from xdsl.dialects.func import FuncOp
from xdsl.ir import Block

from xtir.dialects import buffers, tirx
from xtir.dialects.dtypes import DType
from xtir.dialects.rewriting import (
    find,
)
from xtir.passes.analysis.accesses import (
    Analysis,
    users_of,
)

VTCM = "global.vtcm"
_ALIGNMENT = 64


def lifetimes(block: Block, allocs: Iterable[tirx.AllocOp]) -> dict[tirx.AllocOp, tuple[int, int]]:
    """The first and the last op of `block` that use each of its buffers, in the order of first uses."""
    place, found = {op: number for number, op in enumerate(block.ops)}, dict[tirx.AllocOp, tuple[int, int]]()
    for alloc in allocs:
        users = users_of(alloc.buffer) or [alloc]
        pointers = [use.operation for op in users if isinstance(op, tirx.AddressOp) for use in op.result.uses]
        tops = [place[top] for op in users + pointers if (top := block.find_ancestor_op_in_block(op))]
        escapes = not all(isinstance(op, tirx.CallOp) for op in pointers)
        found[alloc] = min(tops), len(place) if escapes else max(tops)
    return dict(sorted(found.items(), key=lambda item: item[1]))


@dataclass
class Arena:
    """The scratch buffers of one thread and one type, each with its offset in elements."""

    offsets: dict[tirx.AllocOp, int] = field(default_factory=dict)
    size: int = 0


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
        bounds = [context.facts.upper_bound(context.resolve(extent)) for extent in op.shape]
        return None if None in bounds else math.prod(max(bound or 0, 0) for bound in bounds)

    def _place(self, block: Block, home: Block, taken: list[tuple[Arena, int, int, float]]) -> None:
        """`taken` has the arena, the start and the end of each buffer in use, and its last user."""
        own = [op for op in block.ops if isinstance(op, tirx.AllocOp) and buffers.scope_of(op.buffer) == VTCM]
        pending = list(lifetimes(block, own).items()) if own else []
        for number, op in enumerate(block.ops):
            taken = [entry for entry in taken if entry[3] >= number]
            while pending and pending[0][1][0] == number:
                alloc, (_, last) = pending.pop(0)
                if (size := self._size(alloc)) is None:
                    self.unbounded.append(alloc)
                    continue
                dtype, start = buffers.dtype_of(alloc.buffer), 0
                arena, grain = self.arenas.setdefault((home, dtype), Arena()), _ALIGNMENT // dtype.bytes
                for first, end in sorted(entry[1:3] for entry in taken if entry[0] is arena):
                    if first < start + size:
                        start = max(start, -(-end // grain) * grain)
                arena.offsets[alloc], arena.size = start, max(arena.size, start + size)
                taken.append((arena, start, start + size, last))
            concurrent = isinstance(op, tirx.ForOp) and op.kind not in ("serial", "unrolled")
            for inner in (region.block for region in op.regions):
                self._place(inner, inner if concurrent else home, [(*entry[:3], math.inf) for entry in taken])
