"""Lets the tensors of a plan share memory."""

from __future__ import annotations

from dataclasses import dataclass

from xdsl.ir import Block, Operation

from xtir.dialects import buffers, dtypes, function, plan, tirx
from xtir.dialects.emitter import Emitter
from xtir.dialects.errors import XtirError
from xtir.dialects.index import Expr, const, maximum
from xtir.dialects.relax import sizes
from xtir.dialects.rewriting import walk
from xtir.passes.graphs import GraphPass, Graphs, replace

_TYPICAL_SIZE = const(64)
"""Stands for a symbolic size where two byte counts cannot be compared."""
_MOST_ALTERNATIVES = 8


def _estimate(size: Expr) -> int:
    return size.substitute(dict.fromkeys(size.vars, _TYPICAL_SIZE)).offset


@dataclass
class _Slot:
    """Memory that is as large as the largest of `sizes`."""

    sizes: list[Expr]
    tenants: list[tirx.AllocOp]
    busy_until: int

    def growth(self, size: Expr) -> int:
        return max(_estimate(size) - max(map(_estimate, self.sizes)), 0)

    def take(self, op: tirx.AllocOp, size: Expr, until: int) -> None:
        if not any(sizes.holds(own - size) for own in self.sizes):
            self.sizes = [*(own for own in self.sizes if not sizes.holds(size - own)), size]
        self.tenants.append(op)
        self.busy_until = until


def _lifetimes(block: Block) -> dict[tirx.AllocOp, tuple[int, int]]:
    """The first and the last op of the block that uses each of its buffers."""
    found: dict[tirx.AllocOp, tuple[int, int]] = {}
    for number, op in enumerate(block.ops):
        for inner in (inner for inner in walk(op) if not isinstance(inner, plan.ViewOp)):
            for owner in (plan.memory_of(operand).owner for operand in inner.operands):
                if isinstance(owner, tirx.AllocOp) and owner.parent is block:
                    found[owner] = found.get(owner, (number,))[0], number
    return found


def _share(block: Block) -> None:
    slots: list[_Slot] = []
    for op, (first, last) in _lifetimes(block).items():
        size = plan.bytes_of(op.buffer)
        free = [slot for slot in slots if slot.busy_until < first and len(slot.sizes) < _MOST_ALTERNATIVES]
        # Of those that fit, the one used last is the most likely to be in the cache.
        slot = min(free, key=lambda slot: (slot.growth(size), -slot.busy_until), default=None)
        if slot is None:
            slots.append(slot := _Slot([], [], last))
        slot.take(op, size, last)
    position: dict[Operation, int] = {op: number for number, op in enumerate(block.ops)}
    for slot in (slot for slot in slots if len(slot.tenants) > 1):
        emitter = Emitter.before(min(slot.tenants, key=position.__getitem__))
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
        for graph in graphs.graphs:
            raise XtirError(f"{self.name} works on plans; run lower-to-plan first", graph)
        for host in (op for op in graphs.functions.values() if function.PLAN in op.attributes):
            plan.check_plan(host)
            for block in [region.block for op in walk(host) for region in op.regions]:
                _share(block)
