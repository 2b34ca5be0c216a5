"""A module on its way through the CPU back end."""

from __future__ import annotations

from collections.abc import Sequence

from xdsl.dialects import llvm
from xdsl.dialects.builtin import VectorType
from xdsl.dialects.func import FuncOp

from xtir.backends.llvm import machine
from xtir.backends.llvm.convert import convert_function, declarations
from xtir.backends.llvm.text import llvm_text
from xtir.dialects.target import Target


class Program:
    """Functions of the `llvm` dialect, with their text and their machine code."""

    def __init__(self, functions: Sequence[llvm.FuncOp], target: Target) -> None:
        self.functions, self.target = functions, target
        self.text = llvm_text(functions)
        results = (r for f in functions for block in f.body.blocks for op in block.ops for r in op.results)
        self._automatic = not any(isinstance(result.type, VectorType) for result in results)

    @staticmethod
    def from_lowered(sources: Sequence[FuncOp], target: Target) -> Program:
        functions = [function for source in sources for function in convert_function(source)]
        return Program([*functions, *declarations(functions)], target)

    def optimized_text(self) -> str:
        return str(machine.optimized(self.text, self.target, automatic=self._automatic))

    def assembly(self) -> str:
        return machine.assembly(
            machine.optimized(self.text, self.target, automatic=self._automatic), self.target
        )

    def object_code(self) -> bytes:
        return machine.object_code(
            machine.optimized(self.text, self.target, automatic=self._automatic), self.target
        )
