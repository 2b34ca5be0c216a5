"""The pipelines that lower scheduled functions."""

from xtir.passes.pipeline import PIPELINE_MAP, default_s_tir_pipeline

__all__ = ["PIPELINE_MAP", "default_s_tir_pipeline"]
