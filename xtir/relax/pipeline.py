"""The pipelines for graphs, by name."""

from __future__ import annotations

import os
from typing import Any

from xtir.dialects.support.target import Target, TargetLike
from xtir.passes.graph_pipeline import (
    PIPELINE_MAP,
    LowerRelax,
    default_build_pipeline,
    get_pipeline,
    register_pipeline,
    zero_pipeline,
)
from xtir.passes.manager.base import Pass
from xtir.passes.manager.module import IRModule
from xtir.passes.manager.python_passes import module_pass
from xtir.passes.manager.sequences import Sequential
from xtir.passes.relax.canonicalize_bindings import CanonicalizeBindings
from xtir.passes.relax.decompose_ops_for_inference import DecomposeOpsForInference
from xtir.relax.passes import MetaScheduleApplyDatabase, MetaScheduleTuneIRMod

__all__ = [
    "PIPELINE_MAP", "default_build_pipeline", "get_default_pipeline", "get_pipeline", "register_pipeline",
    "static_shape_tuning_pipeline", "zero_pipeline",
]  # fmt: skip


def _on_target(step: Pass, target: TargetLike, name: str) -> Pass:
    chosen = Target(target)

    def run(mod: IRModule, _: object) -> IRModule:
        with chosen:
            return step(mod)

    return module_pass(run, name=name)


def get_default_pipeline(target: TargetLike) -> Pass:
    """What `xtir.compile` runs on graphs, for this target."""
    return _on_target(LowerRelax(), target, "default")


@register_pipeline("static_shape_tuning")
def static_shape_tuning_pipeline(
    total_trials: int,
    target: TargetLike,
    work_dir: str | os.PathLike[str] = "tuning_logs",
    cpu_weight_prepack: bool = False,
    max_trials_per_task: int | None = None,
    **options: Any,
) -> Pass:
    """Fuses, tunes, and gives each kernel its best schedule. `cpu_weight_prepack` has no effect."""
    steps: list[Any] = [DecomposeOpsForInference(), CanonicalizeBindings(), zero_pipeline()]
    if total_trials > 0:
        steps.append(MetaScheduleTuneIRMod({}, work_dir, total_trials, max_trials_per_task, **options))
    steps.append(MetaScheduleApplyDatabase(work_dir))
    return _on_target(Sequential(steps), target, "static_shape_tuning")
