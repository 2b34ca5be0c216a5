"""Replaces TVM's intrinsics for tensor cores and asynchronous copies."""

from __future__ import annotations

from dataclasses import dataclass

from xdsl.dialects.func import FuncOp

from xtir.passes.manager.base import FunctionPass
from xtir.passes.support.intrinsics import lower_intrinsics


@dataclass(frozen=True)
class LowerWarpIntrinsics(FunctionPass):
    """Replaces TVM's calls for the tensor cores and for asynchronous copies by xtir's own ops.

    A call on `wmma` fragments becomes a nest with the annotation `warp_tile`. `ptx_legacy.mma`, `ldmatrix`
    and `cp_async_raw` become ops of `gpux`, and a buffer of the scope "warp" that they use becomes the
    registers of each lane. Pointers and offsets become indices. Runs first.
    """

    name = "lower-warp-intrinsics"

    def run(self, function: FuncOp) -> None:
        lower_intrinsics(function)
