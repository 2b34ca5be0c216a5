"""The one way from a module to machine code."""

from xtir.compiler.driver import build, compile, lowered
from xtir.compiler.options import CompileOptions, target_for

__all__ = ["CompileOptions", "build", "compile", "lowered", "target_for"]
