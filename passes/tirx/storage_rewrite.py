"""Lets temporaries that are never in use at once share their memory."""

from __future__ import annotations

from dataclasses import dataclass

from xdsl.dialects.func import FuncOp
from xdsl.ir import Block, Operation
from xdsl.pattern_rewriter import PatternRewriter

from xtir.dialects import stir, tirx
from xtir.dialects.core import buffers
from xtir.dialects.index import Expr, Facts, maximum
from xtir.dialects.kernels.emitter import Emitter
from xtir.dialects.kernels.rewriting import erase, replace_value
from xtir.dialects.support.dtypes import DType
from xtir.dialects.support.names import name_of
from xtir.passes.analysis.accesses import Analysis
from xtir.passes.analysis.lifetimes import lifetimes
from xtir.passes.analysis.threads import touches_lockstep
from xtir.passes.manager.base import FunctionPass, require_flat, require_lowered
from xtir.passes.manager.patterns import OpPattern, apply_patterns

_MOST_SIZES = 8
"""Of symbolic sizes whose maximum one allocation takes."""


@dataclass
class _Slot:
    """An allocation that is as large as the largest of `sizes`, and stands where its first tenant did."""

    tenants: list[tirx.AllocOp]
    sizes: list[Expr]
    busy_until: int

    def sizes_with(self, size: Expr, facts: Facts) -> list[Expr]:
        if any(facts.evident(own - size) for own in self.sizes):
            return self.sizes
        return [*(own for own in self.sizes if not facts.evident(size - own)), size]


@dataclass
class _Share(OpPattern[Operation]):
    root = FuncOp, tirx.ForOp, tirx.IfOp, tirx.WhileOp
    analysis: Analysis
    smallest_bytes: int

    def rewrite(self, op: Operation, rewriter: PatternRewriter) -> None:
        for region in op.regions:
            kinds: dict[tuple[DType, str], list[tirx.AllocOp]] = {}
            for alloc in region.block.ops:
                if isinstance(alloc, tirx.AllocOp) and self._may_share(alloc):
                    kind = buffers.dtype_of(alloc.buffer), buffers.scope_of(alloc.buffer)
                    kinds.setdefault(kind, []).append(alloc)
            for allocs in kinds.values():
                if len(allocs) > 1:
                    self._share(region.block, allocs)

    def _share(self, block: Block, allocs: list[tirx.AllocOp]) -> None:
        for slot in self._slots(block, allocs):
            if len(slot.tenants) == 1:
                continue
            first = min(slot.tenants, key=allocs.index)
            dtype = buffers.dtype_of(first.buffer)
            scope = buffers.scope_of(first.buffer)
            shared = tirx.AllocOp.get(name_of(first.buffer), dtype, [maximum(*slot.sizes)], scope)
            Emitter.before(first).add(shared)
            for tenant in slot.tenants:
                replace_value(tenant.buffer, shared.buffer)
                erase(tenant)

    def _may_share(self, op: tirx.AllocOp) -> bool:
        require_flat(op.buffer, StorageRewrite.name, op)
        (size,) = op.shape
        if not size.terms and size.offset * buffers.dtype_of(op.buffer).bytes < self.smallest_bytes:
            return False
        if buffers.is_shared(op.buffer) and touches_lockstep(op.parent_op() or op):
            return False  # it would take a barrier
        if any(isinstance(v.owner, Operation) and v.owner.parent is op.parent for v in op.operands):
            return False  # its size is not known on entry to the region
        return not any(isinstance(use.operation, buffers.ShapeOp) for use in op.buffer.uses)

    def _slots(self, block: Block, allocs: list[tirx.AllocOp]) -> list[_Slot]:
        facts = self.analysis.inside(block).facts
        slots: list[_Slot] = []
        for alloc, (first, last) in lifetimes(block, allocs).items():
            size = alloc.shape[0]
            free = [slot for slot in slots if slot.busy_until < first and len(slot.sizes) < _MOST_SIZES]
            large_enough = [slot for slot in free if slot.sizes_with(size, facts) == slot.sizes]
            if free:  # the one used last is the most likely to be in the cache
                slot = max(large_enough or free, key=lambda slot: slot.busy_until)
            else:
                slot = _Slot([], [], last)
                slots.append(slot)
            slot.sizes = slot.sizes_with(size, facts)
            slot.busy_until = last
            slot.tenants.append(alloc)
        return slots


@dataclass(frozen=True)
class StorageRewrite(FunctionPass):
    """Gives one allocation to temporaries of a region, a type and a scope that are never in use at once.

    Those below `smallest-bytes` keep their own, as LLVM then finds it easier to hold them in registers. Runs
    after `flatten-buffer`.
    """

    name = "storage-rewrite"
    runs_without = "tirx.disable_storage_rewrite"
    smallest_bytes: int = 0

    def run(self, function: FuncOp) -> None:
        require_lowered(function, self.name, {stir.BlockOp: "lower-opaque-block"})
        apply_patterns(function, _Share(Analysis(function), self.smallest_bytes))
