"""Deals the tiles of the tensor cores out to the lanes of a warp."""

from __future__ import annotations

from dataclasses import dataclass

from xdsl.dialects.func import FuncOp

from xtir.dialects import stir, tirx
from xtir.dialects.core import buffers
from xtir.dialects.kernels.rewriting import erase, find
from xtir.dialects.support.errors import XtirError
from xtir.dialects.tirx.annotations import ROWS, WARP_TILE, A, B
from xtir.passes.analysis.accesses import users_of
from xtir.passes.gpu.support.fragments import (
    is_fragment,
    tile_nests,
)
from xtir.passes.gpu.support.registers import Fragment, RowValues, interleave
from xtir.passes.gpu.support.warp_nests import WarpNest
from xtir.passes.manager.base import FunctionPass, require_lowered


def _require_use_in_nests(alloc: tirx.AllocOp, nests: list[list[tirx.ForOp]]) -> None:
    for user in users_of(alloc.buffer):
        if not isinstance(user, tirx.AccessOp) or not any(nest[0].is_ancestor(user) for nest in nests):
            remedy = f"tensorize its tile with a wmma intrinsic, or annotate the tile's loop with {WARP_TILE}"
            raise XtirError(f"a fragment is used outside the nests of a warp; {remedy}", user)


@dataclass(frozen=True)
class TransformMmaBufferLayout(FunctionPass):
    """Replaces each `wmma` buffer by the registers that one lane has of it, and each of its nests by a warp.

    A product becomes `mma.sync`, or `wgmma` if its factors are shared. A copy from aligned rows of shared
    memory becomes `ldmatrix`, also for transposed bytes. In any other nest with the annotation `warp_tile`,
    such as an epilogue, each lane runs the iterations of its own elements. A buffer in `wmma.rows` has a
    value for each row: a nest of one loop computes on those, and one of two may read them, or reduce into
    them by shuffles. Runs after `infer-fragment` and before `unify-thread-binding`.
    """

    name = "transform-mma-buffer-layout"

    def run(self, function: FuncOp) -> None:
        allocs = [op for op in find(function, tirx.AllocOp) if is_fragment(op.buffer)]
        if not allocs:
            return
        require_lowered(
            function, self.name, {stir.BlockOp: "lower-opaque-block", tirx.ViewOp: "lower-match-buffer"}
        )
        nests = tile_nests(function)
        for alloc in allocs:
            _require_use_in_nests(alloc, nests)
        rows = {alloc.buffer: RowValues(alloc) for alloc in allocs if buffers.scope_of(alloc.buffer) == ROWS}
        fragments = {alloc.buffer: Fragment(alloc) for alloc in allocs if alloc.buffer not in rows}
        for side in (A, B):
            interleave(fragments, nests, side)
        for nest in nests:
            warp = WarpNest(nest, fragments, rows)
            if len(nest) == 3:
                warp.multiply()
            elif len(nest) == 1:
                warp.distribute_rows()
            elif warp.reduces:
                warp.reduce_rows()
            elif not warp.load_matrices():
                warp.distribute()
            erase(nest[0])
        for alloc in allocs:
            erase(alloc)
