"""Sends loads through the GPU's read-only cache."""

from __future__ import annotations

from dataclasses import dataclass

from xdsl.dialects.func import FuncOp

from xtir.dialects import buffers, edits, gpux, tirx
from xtir.dialects.emitter import Emitter
from xtir.dialects.rewriting import find, walk
from xtir.dialects.tirx.memory import root_buffer
from xtir.passes.analysis.threads import kernel_roots
from xtir.passes.gpu.inject_ptx_async_copy import source_of
from xtir.passes.infrastructure import FunctionPass


@dataclass(frozen=True)
class InjectPTXLDG32(FunctionPass):
    """Marks each load of 32 bits from a global buffer that its kernel does not write for `ld.global.nc`.

    LLVM often finds these by itself; the mark makes it certain.
    """

    name = "inject-ptx-ldg32"
    runs_with = "tirx.s_tir.ldg32"

    enable_inject_ptx_intrin: bool = True

    def run(self, function: FuncOp) -> None:
        for root in kernel_roots(function) if self.enable_inject_ptx_intrin else ():
            ops = walk(root)
            written = {root_buffer(op.operands[0]) for op in ops if tirx.is_write(op)}
            marks = [op for op in ops if isinstance(op, gpux.AsyncCopyOp | gpux.ReadOnlyOp)]
            taken = {source_of(op.operands[0]) for op in marks}
            for load in (load for load in find(root, tirx.LoadOp) if load not in taken and not load.lanes):
                buffer, uses = root_buffer(load.buffer), list(load.value.uses)
                if buffer not in written and not root.is_ancestor(buffer.owner):
                    if buffers.dtype_of(buffer).bits == 32:
                        marked = Emitter.after(load).value(gpux.ReadOnlyOp.get(load.value))
                        for use in uses:
                            edits.set_operand(use.operation, use.index, marked)
