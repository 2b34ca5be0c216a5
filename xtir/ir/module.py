"""`IRModule`, where TVM has it."""

from xtir.passes.manager.module import IRModule

__all__ = ["IRModule"]
