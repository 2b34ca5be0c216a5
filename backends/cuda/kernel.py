"""A compiled kernel of a GPU."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

from xdsl.dialects import llvm
from xdsl.dialects.func import FuncOp

from xtir.backends.cuda import ptx
from xtir.backends.cuda.convert import LAUNCH, convert_kernel, exceeded_limit
from xtir.backends.llvm.convert import FAILURES, declarations
from xtir.backends.llvm.text import llvm_text
from xtir.backends.runtime.binary import Failure, failures_of
from xtir.dialects.caching import cached_property
from xtir.dialects.errors import ExecutionError
from xtir.dialects.index import const
from xtir.dialects.indexed import ExprsAttr, position
from xtir.dialects.target import Target


@dataclass(eq=False)
class DeviceKernel:
    name: str
    symbol: str
    target: Target
    launch: ExprsAttr
    failures: list[Failure]
    op: llvm.FuncOp | None = None
    """What the GPU executor runs. A kernel that was loaded from a file has its texts alone."""

    @staticmethod
    def of(source: FuncOp, target: Target) -> DeviceKernel:
        op = convert_kernel(source, target)
        marks: Any = op.attributes
        return DeviceKernel(
            source.sym_name.data, op.sym_name.data, target, marks[LAUNCH], failures_of(marks[FAILURES]), op
        )

    @cached_property
    def text(self) -> str:
        assert self.op is not None
        return llvm_text([self.op, *declarations([self.op])])

    @cached_property
    def ptx(self) -> str:
        return ptx.generate([self.text], self.target)

    def sizes(self, arguments: Sequence[Any]) -> list[int]:
        """The grid, the block and the bytes of shared memory of one launch."""
        known = {position(n): const(value) for n, value in enumerate(arguments) if isinstance(value, int)}
        sizes = [size.substitute(known).offset for size in self.launch.data]
        if min(sizes[:6]) > 0 and (problem := exceeded_limit(list(sizes), self.target)) is not None:
            raise ExecutionError(f"at these sizes, {self.name} needs {problem}")
        return sizes
