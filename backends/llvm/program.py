"""Code on its way through the CPU back end."""

from __future__ import annotations

from collections.abc import Sequence
from typing import TYPE_CHECKING, Any

from xdsl.dialects.builtin import VectorType

from xtir.backends.llvm import machine
from xtir.dialects.caching import cached_property
from xtir.dialects.target import Target

if TYPE_CHECKING:
    from xdsl.dialects import llvm


class Program:
    """LLVM text, and its machine code. `automatic` lets LLVM unroll and vectorize."""

    def __init__(self, text: str, automatic: bool, target: Target) -> None:
        self.text, self.automatic, self.target = text, automatic, target

    @staticmethod
    def of(functions: Sequence[llvm.FuncOp], target: Target) -> Program:
        from xtir.backends.llvm.text import llvm_text

        results = (r for f in functions for block in f.body.blocks for op in block.ops for r in op.results)
        return Program(llvm_text(functions), not any(isinstance(r.type, VectorType) for r in results), target)

    def _optimized(self) -> Any:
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
