"""The default lowering pipeline, from scheduled blocks to flat vector code."""

from __future__ import annotations

from collections.abc import Callable
from contextlib import nullcontext
from dataclasses import dataclass
from typing import Any

from xdsl.dialects.func import FuncOp

from xtir.dialects import plugins
from xtir.dialects.errors import XtirError, did_you_mean
from xtir.dialects.target import Target
from xtir.passes.context import PassContext
from xtir.passes.gpu.align_vector_guards import AlignVectorGuards
from xtir.passes.gpu.decorate_device_scope import DecorateDeviceScope
from xtir.passes.gpu.infer_fragment import InferFragment
from xtir.passes.gpu.inject_permuted_layout import InjectPermutedLayout
from xtir.passes.gpu.inject_ptx_async_copy import InjectPTXAsyncCopy
from xtir.passes.gpu.inject_ptx_ldg32 import InjectPTXLDG32
from xtir.passes.gpu.launch_cooperating_threads import LaunchCooperatingThreads
from xtir.passes.gpu.lift_thread_binding import LiftThreadBinding
from xtir.passes.gpu.lower_auto_copy import LowerAutoCopy
from xtir.passes.gpu.lower_cross_thread_reduction import LowerCrossThreadReduction
from xtir.passes.gpu.lower_thread_allreduce import LowerThreadAllreduce
from xtir.passes.gpu.manifest_shared_memory_local_stage import ManifestSharedMemoryLocalStage
from xtir.passes.gpu.merge_shared_memory_allocations import MergeSharedMemoryAllocations
from xtir.passes.gpu.thread_sync import ThreadSync
from xtir.passes.gpu.transform_mma_buffer_layout import TransformMmaBufferLayout
from xtir.passes.gpu.unify_thread_binding import UnifyThreadBinding
from xtir.passes.infrastructure import FunctionPass, Pass
from xtir.passes.sequences import Sequential, Transform
from xtir.passes.stir.annotate_irregular_loop import AnnotateIrregularLoop
from xtir.passes.stir.canonicalize_loop import CanonicalizeLoop
from xtir.passes.stir.compact_buffer_allocation import CompactBufferAllocation
from xtir.passes.stir.convert_blocks_to_opaque import ConvertBlocksToOpaque
from xtir.passes.stir.inject_double_buffer import InjectDoubleBuffer
from xtir.passes.stir.inject_software_pipeline import InjectSoftwarePipeline
from xtir.passes.stir.inject_virtual_thread import InjectVirtualThread
from xtir.passes.stir.instrument_bound_checkers import InstrumentBoundCheckers
from xtir.passes.stir.instrument_profile_intrinsics import InstrumentProfileIntrinsics
from xtir.passes.stir.loop_partition import LoopPartition
from xtir.passes.stir.lower_async_dma import LowerAsyncDMA
from xtir.passes.stir.lower_init_block import LowerInitBlock
from xtir.passes.stir.lower_match_buffer import LowerMatchBuffer
from xtir.passes.stir.lower_opaque_block import LowerOpaqueBlock
from xtir.passes.stir.lower_vtcm_alloc import LowerVtcmAlloc
from xtir.passes.stir.plan_and_update_buffer_allocation_location import PlanAndUpdateBufferAllocationLocation
from xtir.passes.stir.verify_vtcm_limit import VerifyVTCMLimit
from xtir.passes.tirx.block_long_sums import BlockLongSums
from xtir.passes.tirx.collapse_parallel_loops import CollapseParallelLoops
from xtir.passes.tirx.expand_math import ExpandMath
from xtir.passes.tirx.flatten_buffer import FlattenBuffer
from xtir.passes.tirx.inject_prefetch import InjectPrefetch
from xtir.passes.tirx.insert_bounds_checks import InsertBoundsChecks
from xtir.passes.tirx.remove_assume import RemoveAssume
from xtir.passes.tirx.serialize_dependent_loops import SerializeDependentLoops
from xtir.passes.tirx.stage_transposed_loads import StageTransposedLoads
from xtir.passes.tirx.stmt_simplify import StmtSimplify
from xtir.passes.tirx.storage_rewrite import StorageRewrite
from xtir.passes.tirx.unmask_temporaries import UnmaskTemporaries
from xtir.passes.tirx.unroll_loop import UnrollLoop
from xtir.passes.tirx.vectorize_loop import VectorizeLoop
from xtir.script.module import IRModule

LOWERING: tuple[FunctionPass, ...] = (
    LaunchCooperatingThreads(),
    RemoveAssume(),
    CanonicalizeLoop(),
    LowerInitBlock(),
    PlanAndUpdateBufferAllocationLocation(),
    ConvertBlocksToOpaque(),
    LowerMatchBuffer(),
    SerializeDependentLoops(),
    InsertBoundsChecks(),  # against the shapes that the user declared, so before they shrink
    CompactBufferAllocation(),
    InjectSoftwarePipeline(strict=False),
    InjectDoubleBuffer(strict=False),
    LowerOpaqueBlock(),
    InjectVirtualThread(),
    FlattenBuffer(),
    LowerAsyncDMA(),
    VerifyVTCMLimit(),
    LowerVtcmAlloc(),
    StmtSimplify(),
    StageTransposedLoads(),
    LoopPartition(),
    InjectPrefetch(),  # a hint inside a nest would keep that from being partitioned as a whole
    BlockLongSums(),
    VectorizeLoop(proved=True),
    UnrollLoop(),
    StmtSimplify(),
    UnmaskTemporaries(),
    StorageRewrite(smallest_bytes=(16 << 10) + 1),
    ExpandMath(),
    CollapseParallelLoops(),
    AnnotateIrregularLoop(),
    InstrumentBoundCheckers(),
    InstrumentProfileIntrinsics(),
)
GPU_LOWERING: tuple[FunctionPass, ...] = (
    LaunchCooperatingThreads(),
    RemoveAssume(),
    CanonicalizeLoop(),
    LowerCrossThreadReduction(),
    LowerInitBlock(),
    LiftThreadBinding(threads=False),
    PlanAndUpdateBufferAllocationLocation(),
    ConvertBlocksToOpaque(),
    LowerMatchBuffer(),
    SerializeDependentLoops(),
    InsertBoundsChecks(),
    CompactBufferAllocation(),
    LowerAutoCopy(),
    ManifestSharedMemoryLocalStage(strict=False),
    InjectSoftwarePipeline(strict=False),
    InjectDoubleBuffer(strict=False),
    LowerOpaqueBlock(),
    InjectVirtualThread(),
    InferFragment(),
    TransformMmaBufferLayout(),
    UnifyThreadBinding(),
    DecorateDeviceScope(),
    LowerThreadAllreduce(),
    ThreadSync("shared"),
    ThreadSync("shared.dyn"),
    ThreadSync("warp"),
    InjectPermutedLayout(),
    FlattenBuffer(),
    StmtSimplify(),
    BlockLongSums(),
    AlignVectorGuards(),
    VectorizeLoop(proved=True),
    InjectPTXAsyncCopy(),
    UnrollLoop(),
    StmtSimplify(),
    MergeSharedMemoryAllocations(),
    ExpandMath(),
    AnnotateIrregularLoop(),
    InstrumentBoundCheckers(),
    InjectPTXLDG32(),
)
SWITCHES: dict[type[FunctionPass], tuple[str, bool]] = {
    LowerAsyncDMA: ("tirx.use_async_copy", True),
    StorageRewrite: ("tirx.disable_storage_rewrite", False),
    InjectPTXLDG32: ("tirx.s_tir.ldg32", True),
    InstrumentBoundCheckers: ("tirx.instrument_bound_checkers", True),
    InstrumentProfileIntrinsics: ("tirx.instrument_lwp", True),
}
"""The passes that run only if a config key has a certain value."""
_PHASES = (
    (RemoveAssume,),
    (StageTransposedLoads, AlignVectorGuards),
    (UnmaskTemporaries, MergeSharedMemoryAllocations),
    (ExpandMath,),
)
"""A user's pass of phase n goes before one of the n-th of these."""


def _added(context: PassContext) -> dict[type[FunctionPass], list[Transform]]:
    added: dict[type[FunctionPass], list[Any]] = {}
    for entry in context.option("tirx.add_lower_pass"):
        match entry:
            case (int(phase), step) if phase >= 0 and callable(step):
                for kind in _PHASES[min(phase, len(_PHASES) - 1)]:
                    added.setdefault(kind, []).append(step)
            case _:
                raise XtirError(
                    f"tirx.add_lower_pass takes pairs of a phase from 0 and a pass, not {entry!r}"
                )
    return added


@dataclass(frozen=True)
class LowerSTir(FunctionPass):
    """Runs the default lowering pipeline for `target`, by default the current one or else a CPU.

    Its result is ready for `convert-tirx-to-llvm`, or on a GPU for `split-host-device`.
    """

    name = "lower-s-tir"

    target: str | None = None

    def steps(self) -> list[Transform]:
        """The passes that it runs in the current `PassContext`."""
        context, steps = PassContext.current(), list[Transform]()
        added = _added(context)
        target = Target(self.target) if self.target else Target.current()
        for step in GPU_LOWERING if target is not None and target.is_gpu else LOWERING:
            steps += added.get(type(step), [])
            switch = SWITCHES.get(type(step))
            if (switch is None or context.option(switch[0]) == switch[1]) and context.enables(step.info):
                steps.append(step)
        return steps

    def run(self, function: FuncOp) -> None:
        for step in self.steps():
            if not isinstance(step, FunctionPass):
                raise XtirError(
                    "to lower an xDSL module in place, tirx.add_lower_pass may hold FunctionPasses only"
                )
            with Target(self.target) if self.target else nullcontext():
                step.run(function)

    def transform(self, mod: IRModule) -> IRModule:
        context = PassContext.current()
        if context.instruments or context.option("tirx.add_lower_pass"):
            return Sequential(self.steps()).transform(mod)
        return super().transform(mod)  # which copies each function once, and not for each step


def default_s_tir_pipeline() -> Pass:
    """The pass that `xtir.compile` lowers with. It follows the `PassContext` that it runs in."""
    return LowerSTir()


PIPELINE_MAP: dict[str, Callable[..., Transform]] = {
    "default": default_s_tir_pipeline,
    "s_tir": default_s_tir_pipeline,
}
"""The functions that make the pipelines which `xtir.compile(tir_pipeline=name)` can name."""


def register_tir_pipeline(name: str, pipeline_factory: Callable[..., Transform]) -> None:
    PIPELINE_MAP[name] = pipeline_factory


def get_tir_pipeline(name: str | None = None, **kwargs: Any) -> Transform:
    if (name := name or "default") not in PIPELINE_MAP:
        plugins.load()
    if name not in PIPELINE_MAP:
        raise XtirError(f"there is no pipeline {name!r}{did_you_mean(name, PIPELINE_MAP)}")
    return PIPELINE_MAP[name](**kwargs)
