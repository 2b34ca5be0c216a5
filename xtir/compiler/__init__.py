"""The one way from a module to machine code."""

from xtir.compiler.driver import backend_for, build, compile, lowered
from xtir.compiler.options import CompileOptions, target_for

__all__ = ["CompileOptions", "backend_for", "build", "compile", "lowered", "target_for"]
