"""The search for models, where TVM has it."""

from xtir.tuning.api import compile_relax, extract_tasks, tune_relax

__all__ = ["compile_relax", "extract_tasks", "tune_relax"]
