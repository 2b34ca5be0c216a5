"""The single steps that an enumeration tries on a schedule. Whether one is legal is for the step to say."""

from __future__ import annotations

import itertools
from collections.abc import Collection, Iterator, Sequence
from typing import NamedTuple

from xtir.dialects import stir
from xtir.dialects.sched.handles import LoopRV, SBlockRV
from xtir.dialects.support.errors import XtirError, did_you_mean
from xtir.dialects.support.target import Target
from xtir.passes.analysis.accesses import variables_in
from xtir.schedule.core.lookups import only_child
from xtir.schedule.core.schedule import Schedule

STRUCTURE = (
    "split", "fuse", "reorder", "cache_read", "cache_write", "rfactor", "compute_at", "reverse_compute_at",
    "compute_inline", "decompose_reduction",
)  # fmt: skip
KINDS = ("parallel", "vectorize", "unroll", "bind")
"""These come after all the others, which spares listing each order of the same steps."""
_AXES = ("blockIdx.x", "threadIdx.x")
_MOST_UNROLLED = 16


class Move(NamedTuple):
    primitive: str
    arguments: tuple[object, ...]
    text: str

    def apply(self, sch: Schedule) -> Schedule:
        child = sch.copy()
        getattr(child, self.primitive)(*self.arguments)
        return child


_Call = tuple[str, *tuple[object, ...]]
"""A primitive and its arguments."""


def checked_primitives(names: Sequence[str] | None, target: Target) -> tuple[str, ...]:
    """By default, all that the target has a use for."""
    known = (*STRUCTURE, *KINDS)
    if names is None:
        useless = "parallel" if target.is_gpu else "bind"
        return tuple(name for name in known if name != useless)
    for name in names:
        if name not in known:
            hint = did_you_mean(name, known) or f"; it takes {', '.join(known)}"
            raise XtirError(f"the enumeration has no primitive {name!r}{hint}")
    return tuple(name for name in known if name in names)


def _on_loop(sch: Schedule, loop: LoopRV, inner: Sequence[LoopRV], factors: Sequence[int]) -> Iterator[_Call]:
    op = sch.op_of(loop)
    extent = op.extent.constant
    if op.kind != "serial" or extent == 1:
        return
    for factor in factors:
        if extent is None or factor < extent:
            yield "split", loop, [None, factor]
    if inner and only_child(op) is sch.op_of(inner[0]):
        yield "fuse", loop, inner[0]
    yield "parallel", loop
    yield "vectorize", loop
    for axis in _AXES:
        yield "bind", loop, axis
    if extent is not None and extent <= _MOST_UNROLLED:
        yield "unroll", loop


def _on_block(sch: Schedule, block: SBlockRV, loops: Sequence[LoopRV], target: Target) -> Iterator[_Call]:
    op = sch.op_of(block)
    writes = stir.block_buffers(op, "writes")
    scope = "shared" if target.is_gpu else "local"
    for number, buffer in enumerate(stir.block_buffers(op, "reads")):
        if buffer not in writes:
            yield "cache_read", block, number, scope
    for number in range(len(writes)):
        yield "cache_write", block, number, "local"
    for first, second in itertools.combinations(loops, 2):
        yield "reorder", second, first
    if op.init is None:
        return
    steps = variables_in(axis.binding for axis in op.axes if axis.kind == "R")
    for loop in loops:
        if sch.op_of(loop).var in steps:
            yield "rfactor", loop, -1
    for loop in loops:
        yield "decompose_reduction", block, loop


def _placements(sch: Schedule, block: SBlockRV) -> Iterator[_Call]:
    consumers = sch.get_consumers(block)
    for consumer in consumers:
        for loop in sch.get_loops(consumer):
            yield "compute_at", block, loop
    if consumers:
        yield "compute_inline", block
    for producer in sch.get_producers(block):
        for loop in sch.get_loops(producer):
            yield "reverse_compute_at", block, loop


def _calls(sch: Schedule, factors: Sequence[int], target: Target) -> Iterator[_Call]:
    for block in sch.get_child_blocks(sch.get_sblock("root")):
        loops = sch.get_loops(block)
        for number, loop in enumerate(loops):
            yield from _on_loop(sch, loop, loops[number + 1 :], factors)
        yield from _on_block(sch, block, loops, target)
        yield from _placements(sch, block)


def moves_of(
    sch: Schedule, primitives: Collection[str], factors: Sequence[int], target: Target
) -> list[Move]:
    """`sch` receives the steps that find the handles."""
    found: dict[tuple[object, ...], Move] = {}
    for name, *arguments in _calls(sch, factors, target):
        if name not in primitives:
            continue
        key: list[object] = [name]
        shown: list[str] = []
        for argument in arguments:
            if isinstance(argument, SBlockRV | LoopRV):
                key.append(sch.op_of(argument))
                shown.append(sch.op_of(argument).label)
            else:
                key.append(repr(argument))
                shown.append(repr(argument))
        found.setdefault(tuple(key), Move(name, tuple(arguments), f"{name}({', '.join(shown)})"))
    return list(found.values())
