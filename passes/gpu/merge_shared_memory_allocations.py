"""Puts the shared buffers of a kernel in one allocation."""

from __future__ import annotations

from dataclasses import dataclass
from typing import NamedTuple

from xdsl.dialects.func import FuncOp

from xtir.dialects import gpux, tirx
from xtir.dialects.core import buffers, edits
from xtir.dialects.core.indexed import IndexedOp
from xtir.dialects.index import ZERO, Expr, maximum
from xtir.dialects.kernels.emitter import Emitter
from xtir.dialects.kernels.rewriting import erase, find
from xtir.dialects.support.dtypes import DType
from xtir.passes.analysis.accesses import users_of
from xtir.passes.analysis.lifetimes import lifetimes
from xtir.passes.analysis.threads import LaunchNest
from xtir.passes.manager.base import FunctionPass, require_flat
from xtir.passes.support.temporaries import can_have_versions


class _Placed(NamedTuple):
    alloc: tirx.AllocOp
    start: Expr
    stop: Expr
    last_use: int
    """The number of a statement of the kernel."""


def _first_gap(size: Expr, busy: list[_Placed]) -> Expr:
    """Where `size` elements are free. Where any size is symbolic, that is after all the others."""
    all_constant = not any(placed.stop.terms for placed in busy)
    start = ZERO
    for placed in sorted(busy, key=lambda placed: placed.start.offset):
        spare = (placed.start - start - size).constant
        if not all_constant or spare is None or spare < 0:
            start = maximum(start, placed.stop)
    return start


def _lay_out(allocs: list[tirx.AllocOp], dtype: DType, kernel: LaunchNest) -> list[_Placed]:
    """Memory serves again after a barrier, unless a copy to it may still be under way."""
    barriers: list[int] = []
    if not find(kernel.root, gpux.CommitGroupOp):
        barriers = [number for number, op in enumerate(kernel.body.ops) if gpux.is_block_barrier(op)]
    grain = gpux.SHARED_ALIGNMENT // dtype.bytes
    layout: list[_Placed] = []
    for alloc, (first_use, last_use) in lifetimes(kernel.body, allocs).items():
        latest_barrier = max((barrier for barrier in barriers if barrier < first_use), default=-1)
        busy = [placed for placed in layout if placed.last_use >= latest_barrier]
        size = alloc.shape[0].ceildiv(grain) * grain
        start = _first_gap(size, busy)
        layout.append(_Placed(alloc, start, start + size, last_use))
    return layout


def _merge(allocs: list[tirx.AllocOp], dtype: DType, kernel: LaunchNest) -> None:
    layout = _lay_out(allocs, dtype, kernel)
    total = maximum(*(placed.stop for placed in layout))
    assert kernel.body.first_op is not None
    merged = Emitter.before(kernel.body.first_op).value(
        tirx.AllocOp.get("shared", dtype, [total], "shared.dyn")
    )
    for placed in layout:
        for user in users_of(placed.alloc.buffer):
            assert isinstance(user, IndexedOp)
            edits.set_operand(user, 0, merged)
            user.set_exprs([user.exprs[0] + placed.start])
        erase(placed.alloc)


@dataclass(frozen=True)
class MergeSharedMemoryAllocations(FunctionPass):
    """Gives the shared buffers of one type in a kernel one allocation.

    Two overlap if a barrier that every thread passes stands between their uses, and no copy can be under way.
    Runs after `flatten-buffer` and `thread-sync`.
    """

    name = "merge-shared-memory-allocations"

    def run(self, function: FuncOp) -> None:
        for kernel in LaunchNest.all(function, self.name):
            by_dtype: dict[DType, list[tirx.AllocOp]] = {}
            for alloc in find(kernel.root, tirx.AllocOp):
                if not buffers.is_shared(alloc.buffer):
                    continue
                require_flat(alloc.buffer, self.name, alloc)
                if can_have_versions(alloc.buffer) and kernel.is_known_on_host(alloc.shape[0]):
                    by_dtype.setdefault(buffers.dtype_of(alloc.buffer), []).append(alloc)
            for dtype, allocs in by_dtype.items():
                if len(allocs) > 1:
                    _merge(allocs, dtype, kernel)
