"""The default lowering pipeline, from scheduled blocks to flat vector code."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from contextlib import AbstractContextManager, nullcontext
from dataclasses import dataclass

from xtir.dialects.support.target import Target
from xtir.passes.cpu.pipeline import CPU_LOWERING
from xtir.passes.manager.base import Pass
from xtir.passes.manager.python_passes import PassLike
from xtir.passes.manager.sequences import Pipeline, PipelineMap, Place


@dataclass(frozen=True)
class LowerSTir(Pipeline):
    """Runs the default lowering pipeline for `target`, by default the current one or else a CPU.

    Its result is ready for `convert-tirx-to-llvm`, or on a GPU for `split-host-device`.
    """

    name = "lower-s-tir"
    ADDED_BY = "tirx.add_lower_pass"

    target: str | None = None

    def in_force(self) -> AbstractContextManager[object]:
        return Target(self.target) if self.target else nullcontext()

    def layout(self) -> Sequence[Pass | Place]:
        target = Target.current()
        if target is None or not target.is_gpu:
            return CPU_LOWERING
        from xtir.passes.gpu.pipeline import GPU_LOWERING

        return GPU_LOWERING


def default_s_tir_pipeline() -> Pass:
    """The pass that `xtir.compile` lowers with. It follows the `PassContext` that it runs in."""
    return LowerSTir()


PIPELINE_MAP = PipelineMap(default=default_s_tir_pipeline, s_tir=default_s_tir_pipeline)
"""For `xtir.compile(tir_pipeline=name)`."""


def register_tir_pipeline(name: str, pipeline_factory: Callable[..., PassLike]) -> None:
    PIPELINE_MAP[name] = pipeline_factory


def get_tir_pipeline(name: str | None = None, **kwargs: object) -> PassLike:
    return PIPELINE_MAP.make(name or "default", **kwargs)
