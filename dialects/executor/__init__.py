"""The reference executor, which defines what a function computes. It shares no code with the lowering."""

from xtir.dialects.executor.interpreter import execute

__all__ = ["execute"]
