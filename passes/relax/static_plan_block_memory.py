"""Lets the tensors of a plan share memory."""

from __future__ import annotations

from dataclasses import dataclass, field

from xdsl.dialects.func import FuncOp
from xdsl.ir import Block, Operation

from xtir.dialects import plan, tirx
from xtir.dialects.core import buffers
from xtir.dialects.core.dominance import dominates
from xtir.dialects.index import Expr, const, maximum
from xtir.dialects.kernels import function
from xtir.dialects.kernels.emitter import Emitter
from xtir.dialects.kernels.rewriting import walk
from xtir.dialects.relax import sizes
from xtir.dialects.support import dtypes
from xtir.dialects.support.errors import XtirError
from xtir.passes.relax.support.graphs import GraphPass, Graphs, blocks_of, replace

_TYPICAL_SIZE = const(64)
"""Stands for a symbolic size where two byte counts cannot be compared."""
_MOST_ALTERNATIVES = 8


def _estimate(size: Expr) -> int:
    return size.substitute(dict.fromkeys(size.vars, _TYPICAL_SIZE)).offset


@dataclass(eq=False)
class _Slot:
    """Memory that is as large as the largest of `sizes`."""

    sizes: list[Expr] = field(default_factory=list)
    tenants: list[tirx.AllocOp] = field(default_factory=list)
    busy_until: int = 0
    estimate: int = 0

    def can_take(self, op: tirx.AllocOp, size: Expr) -> bool:
        """The memory is allocated at its first tenant, where a size that an op finds may not be known yet."""
        needed = {variable.value for own in (*self.sizes, size) for variable in own.vars}
        return all(dominates(value, tenant) for value in needed for tenant in (self.tenants[0], op))

    def take(self, op: tirx.AllocOp, size: Expr, until: int) -> None:
        if not any(sizes.holds(own - size) for own in self.sizes):
            self.sizes = [*(own for own in self.sizes if not sizes.holds(size - own)), size]
            self.estimate = max(map(_estimate, self.sizes))
        self.tenants.append(op)
        self.busy_until = until


def _lifetimes(block: Block) -> dict[tirx.AllocOp, tuple[int, int]]:
    """The first and the last op of the block that uses each of its buffers."""
    found: dict[tirx.AllocOp, tuple[int, int]] = {}
    for number, op in enumerate(block.ops):
        users = [inner for inner in walk(op) if not isinstance(inner, plan.ViewOp)]
        operands = [operand for user in users for operand in user.operands]
        owners = [memory.owner for operand in operands for memory in plan.memories_of(operand)]
        for owner in owners:
            if isinstance(owner, tirx.AllocOp) and owner.parent is block:
                first, _ = found.get(owner, (number, number))
                found[owner] = first, number
    return found


def _best_slot(slots: list[_Slot], op: tirx.AllocOp, size: Expr, first: int) -> _Slot | None:
    """The free one that grows least. Of those, the one used last is the most likely to be in the cache."""
    needed = _estimate(size)
    free = [slot for slot in slots if slot.busy_until < first and len(slot.sizes) < _MOST_ALTERNATIVES]
    free = [slot for slot in free if slot.can_take(op, size)]
    return min(free, key=lambda slot: (max(needed - slot.estimate, 0), -slot.busy_until), default=None)


def _share(block: Block) -> None:
    slots: list[_Slot] = []
    position: dict[Operation, int] = {op: number for number, op in enumerate(block.ops)}
    for op, (first, last) in _lifetimes(block).items():
        size = plan.bytes_of(op.buffer)
        slot = _best_slot(slots, op, size, first)
        if slot is None:
            slot = _Slot()
            slots.append(slot)
        slot.take(op, size, last)
        slot.tenants.sort(key=position.__getitem__)
    for slot in slots:
        if len(slot.tenants) == 1:
            continue
        emitter = Emitter.before(slot.tenants[0])
        memory = emitter.value(tirx.AllocOp.get("memory", dtypes.DTYPES["int8"], [maximum(*slot.sizes)]))
        for op in slot.tenants:
            replace(op, plan.ViewOp.get(memory, buffers.dtype_of(op.buffer), op.shape))


@dataclass(frozen=True)
class StaticPlanBlockMemory(GraphPass):
    """Puts the buffers of a plan whose lifetimes do not overlap in one allocation, at symbolic sizes too.

    Runs after `lower-to-plan`.
    """

    name = "static-plan-block-memory"

    def run(self, graphs: Graphs) -> None:
        if graphs.graphs:
            raise XtirError(f"{self.name} works on plans; run lower-to-plan first", graphs.graphs[0])
        for host in graphs.functions.values():
            if isinstance(host, FuncOp) and function.PLAN in host.attributes:
                plan.check_plan(host)
                for block in blocks_of(host):
                    _share(block)
