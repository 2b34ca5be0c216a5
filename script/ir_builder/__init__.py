"""Builds programs from Python through a stack of frames. The TVMScript parser uses the same frames."""

from xtir.script.ir_builder.base import IRBuilder, IRBuilderFrame

__all__ = ["IRBuilder", "IRBuilderFrame"]
