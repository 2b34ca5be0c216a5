"""What a back end knows of the kernel that it converts, and the checks that it has made of it."""

from __future__ import annotations

from xdsl.dialects.builtin import ArrayAttr, StringAttr
from xdsl.dialects.func import FuncOp
from xdsl.ir import Attribute, Operation, SSAValue

from xtir.backends.llvm.abi import FAILURE_BITS
from xtir.dialects import tirx
from xtir.dialects.core.indexed import IndexedOp
from xtir.dialects.kernels.rewriting import walk
from xtir.dialects.support.caching import cached_property
from xtir.dialects.support.errors import XtirError, location_of
from xtir.dialects.tirx.memory import root_buffer
from xtir.passes.analysis.accesses import Analysis

_MOST_FAILURES = (1 << FAILURE_BITS) - 1


class Conversion:
    def __init__(self, source: FuncOp) -> None:
        self.source = source
        self.analysis = Analysis(source)
        self.failures: dict[Attribute, int] = {}

    def failure(self, kind: str, message: str, op: Operation) -> int:
        """The number, from 1, that stands for a failed check in the low bits of a status."""
        entry = ArrayAttr([StringAttr(kind), StringAttr(message), location_of(op) or op.location])
        if len(self.failures) >= _MOST_FAILURES:
            raise XtirError("the function has too many run-time checks", op)
        return self.failures.setdefault(entry, len(self.failures) + 1)

    @cached_property
    def steering(self) -> set[SSAValue]:
        """The values, and the buffers whose elements, may reach a branch or an index."""
        pending: list[SSAValue] = []
        sources: dict[SSAValue, list[SSAValue]] = {}
        for op in walk(self.source):
            owner = op.parent_op() if isinstance(op, tirx.YieldOp) else op
            assert owner is not None
            if isinstance(op, tirx.IfOp | tirx.AssertOp) or isinstance(owner, tirx.WhileOp):
                pending += op.operands
            elif isinstance(op, IndexedOp):
                pending += op.operands[op.fixed :]
            targets = [root_buffer(op.buffer)] if isinstance(op, tirx.StoreOp) else owner.results
            for target in targets:
                sources.setdefault(target, []).extend(op.operands)
        reached: set[SSAValue] = set()
        while pending:
            value = pending.pop()
            reached.add(value)
            pending += sources.pop(value, ())
        return reached
