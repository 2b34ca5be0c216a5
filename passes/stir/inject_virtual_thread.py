"""Interleaves the virtual threads of a loop."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import dataclass

from xdsl.dialects.func import FuncOp
from xdsl.ir import Block, Operation, SSAValue
from xdsl.pattern_rewriter import PatternRewriter

from xtir.dialects import stir, tirx
from xtir.dialects.kernels.emitter import Emitter
from xtir.dialects.kernels.rewriting import canonicalize, erase, move, substitute, walk
from xtir.dialects.tirx.memory import root_buffer
from xtir.passes.analysis.accesses import Analysis, users_of
from xtir.passes.analysis.loops import obstacle
from xtir.passes.manager.base import FunctionPass, require_lowered
from xtir.passes.manager.patterns import OpPattern, apply_patterns
from xtir.passes.support.temporaries import can_have_versions, use_version, with_versions


def _groups(block: Block, varying: set[SSAValue]) -> Iterator[list[Operation]]:
    """The ops of a block in runs, such that no value which differs between threads leaves its run."""
    ops = list(block.ops)
    place = {op: number for number, op in enumerate(ops)}
    first = 0
    last = 0
    for number, op in enumerate(ops):
        if first < number or not varying.isdisjoint(op.results):
            users = (block.find_ancestor_op_in_block(use.operation) for r in op.results for use in r.uses)
            last = max([last, *(place[user] for user in users if user is not None)])
        if last <= number and not isinstance(op, tirx.OpaqueAccessOp):  # that belongs to the next op
            yield ops[first : number + 1]
            first = number + 1


def _written(ops: list[Operation]) -> set[SSAValue]:
    return {root_buffer(op.operands[0]) for op in ops if tirx.is_write(op)}


class _Interleaver:
    """`varying` holds the values, and `separate` the buffers, that may differ between threads."""

    def __init__(self, loop: tirx.ForOp) -> None:
        self.loop = loop
        inside = walk(loop.body)
        allocs = [op for op in inside if isinstance(op, tirx.AllocOp)]
        self.own = {op.buffer for op in allocs}
        self.varying = {loop.value, *(op.buffer for op in allocs if not can_have_versions(op.buffer))}
        self.separate = _written(inside) - self.own
        self.repeated: list[list[Operation]] = []
        known = None
        while known != (len(self.varying), len(self.separate)):
            known = len(self.varying), len(self.separate)
            self.repeated = []
            self._visit(loop.body)

    def _differs(self, op: Operation) -> bool:
        values = (value for inner in walk(op) for value in inner.operands)
        return any(value in self.varying or root_buffer(value) in self.separate for value in values)

    def _visit(self, block: Block) -> None:
        for op in block.ops:
            if op.results and self._differs(op):
                self.varying.update(op.results)
        for group in _groups(block, self.varying):
            op = group[0]
            if len(group) == 1 and not op.results and isinstance(op, tirx.ForOp | tirx.IfOp):
                if self.varying.isdisjoint(op.operands):
                    for region in op.regions:
                        self._visit(region.block)
                    continue
            if any(map(self._differs, group)) or not self.varying.isdisjoint(op.results):
                self.repeated.append(group)
                for member in group:
                    self.separate |= _written(walk(member))

    def emit(self) -> None:
        loop = self.loop
        count = loop.stop.offset
        repeated = {op for group in self.repeated for top in group for op in walk(top)}
        for buffer in self.own & self.separate:
            alloc = buffer.owner
            assert isinstance(alloc, tirx.AllocOp)
            if alloc not in repeated:
                versions = with_versions(alloc, count, Emitter.before(alloc))
                for user in users_of(buffer):
                    use_version(user, versions, loop.var.expr)
                erase(alloc)
        for group in self.repeated:
            emitter = Emitter.before(group[0])
            threads = emitter.add(tirx.ForOp.get(loop.label, loop.stop, "unrolled"))
            move(group, emitter.into(threads.body))
            substitute({loop.var: threads.var.expr}, threads)
        move(loop.body.ops, Emitter.before(loop))
        erase(loop)


class _Inject(OpPattern[tirx.ForOp]):
    root = tirx.ForOp

    def rewrite(self, op: tirx.ForOp, rewriter: PatternRewriter) -> None:
        if op.thread is None or op.thread.data.partition(".")[0] not in ("vthread", "cthread"):
            return
        require_lowered(op, InjectVirtualThread.name, {stir.BlockOp: "lower-opaque-block"})
        op.set_kind("serial")
        canonicalize(op)
        if (op.stop.constant or 0) > 0 and obstacle(Analysis(op), op, privatize=False) is None:
            _Interleaver(op).emit()


@dataclass(frozen=True)
class InjectVirtualThread(FunctionPass):
    """Moves each loop that is bound to `vthread` down to the statements in it, as unrolled loops.

    A temporary gets a version for each virtual thread, unless they all fill it alike; that is then done once.
    A loop of unknown length, or whose iterations may depend on each other, becomes serial. Runs after
    `lower-opaque-block`.
    """

    name = "inject-virtual-thread"

    def run(self, function: FuncOp) -> None:
        apply_patterns(function, _Inject(), inner_first=True)
