"""The graph pipeline for CUDA."""

from xtir.relax.backend.cuda import pipeline
from xtir.relax.backend.cuda.pipeline import (
    dataflow_lower_passes,
    finalize_passes,
    get_default_pipeline,
    legalize_passes,
    library_dispatch_passes,
)

__all__ = [
    "dataflow_lower_passes", "finalize_passes", "get_default_pipeline", "legalize_passes",
    "library_dispatch_passes", "pipeline",
]  # fmt: skip
