"""Schedule search."""

from xtir.s_tir.meta_schedule import relax_integration, space_generator, tir_integration
from xtir.schedule.search.cost import estimate
from xtir.schedule.search.database import Database, TuningRecord
from xtir.schedule.search.enumeration import Enumeration
from xtir.schedule.search.tasks import ExtractedTask
from xtir.tuning.api import compile_relax, compile_tir, extract_tasks, tune_relax, tune_tir

__all__ = [
    "Database", "Enumeration", "ExtractedTask", "TuningRecord", "compile_relax", "compile_tir", "estimate",
    "extract_tasks", "relax_integration", "space_generator", "tir_integration",
    "tune_relax", "tune_tir",
]  # fmt: skip
