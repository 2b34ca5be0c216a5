"""Puts the shared buffers of a kernel in one allocation."""

from __future__ import annotations

from dataclasses import dataclass

from xdsl.dialects.func import FuncOp

from xtir.dialects import buffers, edits, gpux, tirx
from xtir.dialects.dtypes import DType
from xtir.dialects.emitter import Emitter
from xtir.dialects.index import ZERO, Expr, maximum
from xtir.dialects.indexed import IndexedOp
from xtir.dialects.rewriting import erase, find, walk
from xtir.passes.analysis.accesses import users_of
from xtir.passes.analysis.lifetimes import lifetimes
from xtir.passes.analysis.threads import LaunchNest
from xtir.passes.infrastructure import FunctionPass, require_flat
from xtir.passes.temporaries import can_have_versions

SHARED_ALIGNMENT = 128
"""Each buffer starts in the first bank."""


def _merge(allocs: list[tirx.AllocOp], type: DType, kernel: LaunchNest) -> None:
    ops, grain = list(kernel.body.ops), SHARED_ALIGNMENT // type.bytes
    barriers = [n for n, op in enumerate(ops) if gpux.is_block_barrier(op)]
    has_copies = any(isinstance(op, gpux.CommitGroupOp) for op in walk(kernel.root))
    placed: list[tuple[tirx.AllocOp, Expr, Expr, int]] = []
    for alloc, (first, last) in lifetimes(kernel.body, allocs).items():
        size, start = alloc.shape[0].ceildiv(grain) * grain, ZERO
        busy = [p for p in placed if has_copies or not any(p[3] < barrier < first for barrier in barriers)]
        for _, begin, end, _ in sorted(busy, key=lambda p: p[1].offset):
            if (gap := (begin - start - size).constant) is None or gap < 0 or any(p[2].terms for p in busy):
                start = maximum(start, end)
        placed.append((alloc, start, start + size, last))
    total = maximum(*(end for _, _, end, _ in placed))
    merged = Emitter.before(ops[0]).value(tirx.AllocOp.get("shared", type, [total], "shared.dyn"))
    for alloc, start, _, _ in placed:
        for user in users_of(alloc.buffer):
            assert isinstance(user, IndexedOp)
            edits.set_operand(user, 0, merged)
            user.set_exprs([user.exprs[0] + start])
        erase(alloc)


@dataclass(frozen=True)
class MergeSharedMemoryAllocations(FunctionPass):
    """Gives the shared buffers of one type in a kernel one allocation.

    Two overlap if a barrier that every thread passes stands between their uses, and no copy can be under way.
    Runs after `flatten-buffer` and `thread-sync`.
    """

    name = "merge-shared-memory-allocations"

    def run(self, function: FuncOp) -> None:
        for kernel in LaunchNest.all(function, self.name):
            kinds: dict[DType, list[tirx.AllocOp]] = {}
            for alloc in (op for op in find(kernel.root, tirx.AllocOp) if buffers.is_shared(op.buffer)):
                require_flat(alloc.buffer, self.name, alloc)
                if can_have_versions(alloc.buffer) and kernel.is_known_on_host(alloc.shape[0]):
                    kinds.setdefault(buffers.dtype_of(alloc.buffer), []).append(alloc)
            for type, allocs in kinds.items():
                if len(allocs) > 1:
                    _merge(allocs, type, kernel)
