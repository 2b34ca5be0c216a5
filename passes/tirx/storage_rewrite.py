"""Lets temporaries that are never in use at once share their memory."""

from __future__ import annotations

from dataclasses import dataclass

from xdsl.dialects.func import FuncOp
from xdsl.ir import Block, Operation
from xdsl.pattern_rewriter import PatternRewriter

from xtir.dialects import buffers, stir, tirx
from xtir.dialects.dtypes import DType
from xtir.dialects.emitter import Emitter
from xtir.dialects.index import (
    Expr,
    Facts,
    maximum,
)
from xtir.dialects.names import name_of
from xtir.dialects.rewriting import (
    erase,
    replace_value,
)
from xtir.passes.analysis.accesses import (
    Analysis,
)
from xtir.passes.analysis.lifetimes import lifetimes
from xtir.passes.analysis.threads import touches_lockstep
from xtir.passes.infrastructure import FunctionPass, OpPattern, apply_patterns, require_flat, require_lowered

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
        for block in (region.block for region in op.regions):
            kinds: dict[tuple[DType, str], list[tirx.AllocOp]] = {}
            for alloc in filter(self._may_share, block.ops):
                assert isinstance(alloc, tirx.AllocOp)
                kinds.setdefault((buffers.dtype_of(alloc.buffer), buffers.scope_of(alloc.buffer)), []).append(
                    alloc
                )
            for (dtype, scope), allocs in (kind for kind in kinds.items() if len(kind[1]) > 1):
                for slot in (slot for slot in self._slots(block, allocs) if len(slot.tenants) > 1):
                    first = min(slot.tenants, key=allocs.index)
                    shared = tirx.AllocOp.get(name_of(first.buffer), dtype, [maximum(*slot.sizes)], scope)
                    Emitter.before(first).add(shared)
                    for tenant in slot.tenants:
                        replace_value(tenant.buffer, shared.buffer)
                        erase(tenant)

    def _may_share(self, op: Operation) -> bool:
        if not isinstance(op, tirx.AllocOp):
            return False
        require_flat(op.buffer, StorageRewrite.name, op)
        size, block = op.shape[0], op.parent
        if buffers.is_shared(op.buffer) and touches_lockstep(op.parent_op() or op):
            return False  # it would take a barrier
        if not size.terms and size.offset * buffers.dtype_of(op.buffer).bytes < self.smallest_bytes:
            return False
        known_on_entry = all(
            not isinstance(v.owner, Operation) or v.owner.parent is not block for v in op.operands
        )
        return known_on_entry and not any(
            isinstance(use.operation, buffers.ShapeOp) for use in op.buffer.uses
        )

    def _slots(self, block: Block, allocs: list[tirx.AllocOp]) -> list[_Slot]:
        slots, facts = list[_Slot](), self.analysis.inside(block).facts
        for alloc, (first, last) in lifetimes(block, allocs).items():
            size = alloc.shape[0]
            free = [slot for slot in slots if slot.busy_until < first and len(slot.sizes) < _MOST_SIZES]
            # Of those that need not grow, the one used last is the most likely to be in the cache.
            slot = min(
                free, key=lambda s: (s.sizes_with(size, facts) != s.sizes, -s.busy_until), default=None
            )
            if slot is None:
                slots.append(slot := _Slot([], [], last))
            slot.sizes, slot.busy_until = slot.sizes_with(size, facts), last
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
