"""The search for PrimFuncs, where TVM has it."""

from xtir.tuning.api import compile_tir, tune_tir

__all__ = ["compile_tir", "tune_tir"]
