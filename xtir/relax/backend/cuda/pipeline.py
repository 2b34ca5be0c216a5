"""The parts of a graph pipeline for CUDA, between which a user's passes may go. They run under the target."""

from __future__ import annotations

from xtir.dialects.support.target import Target, TargetLike
from xtir.passes.manager.base import Pass
from xtir.passes.manager.module import IRModule
from xtir.passes.manager.python_passes import module_pass
from xtir.passes.manager.sequences import Sequential
from xtir.passes.relax.annotate_tir_op_pattern import AnnotateTIROpPattern
from xtir.passes.relax.dead_code_elimination import DeadCodeElimination
from xtir.passes.relax.fold_constant import FoldConstant
from xtir.passes.relax.fuse_ops import FuseOps
from xtir.passes.relax.fuse_tir import FuseTIR
from xtir.passes.relax.inline_functions import InlineFunctions
from xtir.passes.relax.legalize_ops import LegalizeOps
from xtir.passes.relax.lower_to_plan import LowerToPlan
from xtir.passes.relax.static_plan_block_memory import StaticPlanBlockMemory
from xtir.passes.relax.to_non_dataflow import ToNonDataflow


def library_dispatch_passes(target: TargetLike) -> list[Pass]:
    """There are none: every operator becomes a kernel of xtir's own."""
    return []


def legalize_passes(target: TargetLike) -> list[Pass]:
    """From operators to fused kernels, which the target's rules have scheduled."""
    from xtir.schedule.dlight.apply import ApplyTargetRules

    return [
        LegalizeOps(keep_views=True),
        AnnotateTIROpPattern(),
        FoldConstant(),
        FuseOps(),
        FuseTIR(),
        ApplyTargetRules(str(Target(target))),
    ]


def dataflow_lower_passes(target: TargetLike) -> list[Pass]:
    """To one plain sequence of calls in each function."""
    return [ToNonDataflow(), InlineFunctions(), DeadCodeElimination()]


def finalize_passes(target: TargetLike) -> list[Pass]:
    """To host plans, whose temporaries share memory."""
    return [LowerToPlan(), StaticPlanBlockMemory()]


def get_default_pipeline(target: TargetLike) -> Pass:
    """All the parts. `xtir.compile` on its own also optimizes the graph."""
    parts = (library_dispatch_passes, legalize_passes, dataflow_lower_passes, finalize_passes)
    steps = Sequential([step for part in parts for step in part(target)])

    def cuda_pipeline(mod: IRModule, context: object) -> IRModule:
        with Target(target):
            return steps(mod)

    return module_pass(opt_level=0)(cuda_pipeline)
