"""Lets `unify-thread-binding` run where TVM has it, before the passes that xtir needs first."""

from __future__ import annotations

from collections.abc import Iterator
from contextlib import contextmanager

from xdsl.dialects.func import FuncOp

from xtir.dialects import gpux, stir, tirx
from xtir.dialects.kernels.rewriting import find
from xtir.passes.gpu.infer_fragment import InferFragment
from xtir.passes.gpu.inject_bulk_copy import InjectBulkCopy
from xtir.passes.gpu.inject_warpgroup_sync import InjectWarpgroupSync
from xtir.passes.gpu.lower_thread_allreduce import LowerThreadAllreduce
from xtir.passes.gpu.support.fragments import is_fragment
from xtir.passes.gpu.thread_sync import ThreadSync
from xtir.passes.gpu.transform_mma_buffer_layout import TransformMmaBufferLayout
from xtir.passes.manager.base import FunctionPass
from xtir.passes.stir.inject_double_buffer import InjectDoubleBuffer
from xtir.passes.stir.inject_software_pipeline import InjectSoftwarePipeline
from xtir.passes.stir.inject_virtual_thread import InjectVirtualThread
from xtir.passes.stir.lower_match_buffer import LowerMatchBuffer
from xtir.passes.stir.lower_opaque_block import LowerOpaqueBlock

_PIPELINES = (InjectSoftwarePipeline(strict=False), InjectDoubleBuffer(strict=False))
_TO_LANES = (LowerOpaqueBlock(), InjectVirtualThread(), InferFragment(), TransformMmaBufferLayout())
_TO_WARPGROUPS = (
    LowerThreadAllreduce(),
    InjectBulkCopy(),
    *map(ThreadSync, ("shared", "shared.dyn", "warp")),
    InjectWarpgroupSync(),
)
"""TVM's order has no passes for Hopper, and `wgmma` is wrong without its fences."""


@contextmanager
def in_any_order(function: FuncOp) -> Iterator[None]:
    """A pipeline is proved on bound loops, and a warp's lanes appear when its fragments become registers."""
    steps: list[FunctionPass] = []
    if find(function, tirx.ViewOp):
        steps.append(LowerMatchBuffer())
    if find(function, stir.BlockOp):
        steps += _PIPELINES
    has_fragments = any(is_fragment(alloc.buffer) for alloc in find(function, tirx.AllocOp))
    if has_fragments:
        steps += _TO_LANES
    for step in steps:
        step.run(function)
    yield
    if has_fragments and find(function, gpux.WarpgroupMmaOp):
        for step in _TO_WARPGROUPS:
            step.run(function)
