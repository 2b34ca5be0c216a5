"""LLVM text on its way to machine code. xDSL and LLVM are imported on use, as stored code needs neither."""

from __future__ import annotations

from collections.abc import Sequence
from contextlib import AbstractContextManager
from typing import TYPE_CHECKING

from xtir.dialects.support.caching import cached_property
from xtir.dialects.support.target import Target

if TYPE_CHECKING:
    from llvmlite.binding import ModuleRef
    from xdsl.dialects import llvm


def _has_vectors(function: llvm.FuncOp) -> bool:
    from xdsl.dialects.builtin import VectorType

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
        from xtir.backends.llvm.text import declarations, llvm_text

        text = llvm_text([*functions, *declarations(functions)])
        return LlvmProgram(text, not any(map(_has_vectors, functions)), target)

    def _optimized(self) -> AbstractContextManager[ModuleRef]:
        from xtir.backends.llvm import machine

        return machine.optimized(self.text, self.target, automatic=self.automatic)

    def optimized_text(self) -> str:
        with self._optimized() as module:
            return str(module)

    def assembly(self) -> str:
        from xtir.backends.llvm import machine

        with self._optimized() as module:
            return machine.assembly(module, self.target)

    @cached_property
    def object_code(self) -> bytes:
        from xtir.backends.llvm import machine

        with self._optimized() as module:
            return machine.object_code(module, self.target)
