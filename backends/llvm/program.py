"""LLVM text on its way to machine code."""

from __future__ import annotations

from collections.abc import Sequence
from contextlib import AbstractContextManager

from llvmlite.binding import ModuleRef
from xdsl.dialects import llvm
from xdsl.dialects.builtin import VectorType

from xtir.backends.llvm import machine
from xtir.backends.llvm.text import declarations, llvm_text
from xtir.dialects.support.caching import cached_property
from xtir.dialects.support.target import Target


def _has_vectors(function: llvm.FuncOp) -> bool:
    for block in function.body.blocks:
        for op in block.ops:
            if op.results and isinstance(op.results[0].type, VectorType):
                return True
    return False


class LlvmProgram:
    """`automatic` lets LLVM unroll and vectorize."""

    def __init__(self, text: str, automatic: bool, target: Target) -> None:
        self.text = text
        self.automatic = automatic
        self.target = target

    @staticmethod
    def of(functions: Sequence[llvm.FuncOp], target: Target) -> LlvmProgram:
        text = llvm_text([*functions, *declarations(functions)])
        return LlvmProgram(text, not any(map(_has_vectors, functions)), target)

    def _optimized(self) -> AbstractContextManager[ModuleRef]:
        return machine.optimized(self.text, self.target, automatic=self.automatic)

    def optimized_text(self) -> str:
        with self._optimized() as module:
            return str(module)

    def assembly(self) -> str:
        with self._optimized() as module:
            return machine.assembly(module, self.target)

    @cached_property
    def object_code(self) -> bytes:
        with self._optimized() as module:
            return machine.object_code(module, self.target)
