"""Sends loads through the GPU's read-only cache."""

from __future__ import annotations

from dataclasses import dataclass

from xdsl.dialects.func import FuncOp

from xtir.dialects import gpux, tirx
from xtir.dialects.core import buffers, edits
from xtir.dialects.kernels.emitter import Emitter
from xtir.dialects.kernels.rewriting import find, walk
from xtir.dialects.tirx.memory import root_buffer
from xtir.passes.analysis.async_copies import source_of
from xtir.passes.analysis.threads import kernel_roots
from xtir.passes.manager.base import FunctionPass


def _mark_loads(root: tirx.ForOp) -> None:
    written = {root_buffer(op.operands[0]) for op in walk(root) if tirx.is_write(op)}
    marked_already = {source_of(mark.loaded) for mark in find(root, gpux.LoadMarkOp)}
    for load in find(root, tirx.LoadOp):
        buffer = root_buffer(load.buffer)
        if load in marked_already or load.lanes or buffers.dtype_of(buffer).bits != 32:
            continue
        if buffer in written or root.is_ancestor(buffer.owner):
            continue
        uses = list(load.value.uses)
        marked = Emitter.after(load).value(gpux.ReadOnlyOp.get(load.value))
        for use in uses:
            edits.set_operand(use.operation, use.index, marked)


@dataclass(frozen=True)
class InjectPTXLDG32(FunctionPass):
    """Marks each load of 32 bits from a global buffer that its kernel does not write for `ld.global.nc`.

    LLVM often finds these by itself; the mark makes it certain.
    """

    name = "inject-ptx-ldg32"
    runs_with = "tirx.s_tir.ldg32"

    enable_inject_ptx_intrin: bool = True

    def run(self, function: FuncOp) -> None:
        if self.enable_inject_ptx_intrin:
            for root in kernel_roots(function):
                _mark_loads(root)
