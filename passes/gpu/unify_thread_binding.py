"""Turns the bound loops of each kernel into one launch of each axis."""

from __future__ import annotations

from dataclasses import dataclass

from xdsl.dialects.func import FuncOp

from xtir.dialects import gpux, stir, tirx
from xtir.dialects.kernels.rewriting import find
from xtir.passes.analysis.threads import kernel_roots
from xtir.passes.gpu.infer_fragment import InferFragment
from xtir.passes.gpu.inject_bulk_copy import InjectBulkCopy
from xtir.passes.gpu.inject_warpgroup_sync import InjectWarpgroupSync
from xtir.passes.gpu.lower_thread_allreduce import LowerThreadAllreduce
from xtir.passes.gpu.support.fragments import is_fragment
from xtir.passes.gpu.support.unification import unify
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


def _lower_what_comes_first(function: FuncOp, has_fragments: bool) -> None:
    """TVM has this pass earlier than xtir does.

    A pipeline is proved on bound loops, and a warp's lanes appear when its fragments become registers.
    """
    steps: list[FunctionPass] = []
    if find(function, tirx.ViewOp):
        steps.append(LowerMatchBuffer())
    if find(function, stir.BlockOp):
        steps += _PIPELINES
    if has_fragments:
        steps += _TO_LANES
    for step in steps:
        step.run(function)


@dataclass(frozen=True)
class UnifyThreadBinding(FunctionPass):
    """Makes each outermost bound loop a kernel: one launch for each axis, with all statements inside.

    A shorter loop gets a guard, and a loop inside another on its axis is shared out among the threads. What
    all threads would store alike is left to one. An update that threads make to one element becomes
    `gpux.allreduce`. A temporary goes to registers if each thread reads only what it wrote, and else to
    shared memory, with a version for each thread that fills it differently; one that is large or of symbolic
    size goes to global memory. Barriers for global memory are placed here, and the others by `thread-sync`.

    A bound loop that is not proved to keep its results becomes serial, with a warning that says why. Runs
    after `convert-blocks-to-opaque`. Any views, pipelines and `wmma` buffers that are left are lowered first.
    """

    name = "unify-thread-binding"

    def run(self, function: FuncOp) -> None:
        has_fragments = any(is_fragment(alloc.buffer) for alloc in find(function, tirx.AllocOp))
        _lower_what_comes_first(function, has_fragments)
        for root in kernel_roots(function):
            unify(root)
        if has_fragments and find(function, gpux.WarpgroupMmaOp):
            for step in _TO_WARPGROUPS:
                step.run(function)
