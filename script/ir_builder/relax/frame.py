"""The frames of Relax's builder, under TVM's names."""

from xtir.script.ir_builder.relax.frames import DataflowFrame as BindingBlockFrame
from xtir.script.ir_builder.relax.frames import FunctionFrame, IfFrame

__all__ = ["BindingBlockFrame", "FunctionFrame", "IfFrame"]
