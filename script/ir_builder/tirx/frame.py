"""The frames of the builder for primitive functions, where TVM has them."""

from xtir.script.ir_builder.tirx.frames import PrimFuncFrame, SBlockFrame

__all__ = ["PrimFuncFrame", "SBlockFrame"]
