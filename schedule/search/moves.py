"""The single steps that an enumeration tries on a schedule. Whether one is legal is for the step to say."""

from __future__ import annotations

import itertools
from collections.abc import Collection, Iterator, Sequence
from typing import Any, NamedTuple

from xtir.dialects import stir
from xtir.dialects.errors import XtirError, did_you_mean
from xtir.dialects.sched.handles import LoopRV, SBlockRV
from xtir.dialects.target import Target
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
    arguments: tuple[Any, ...]
    text: str

    def apply(self, sch: Schedule) -> Schedule:
        getattr(child := sch.copy(), self.primitive)(*self.arguments)
        return child


def checked_primitives(names: Sequence[str] | None, target: Target) -> tuple[str, ...]:
    """By default, all that the target has a use for."""
    known = (*STRUCTURE, *KINDS)
    for name in (name for name in names or () if name not in known):
        hint = did_you_mean(name, known) or f"; it takes {', '.join(known)}"
        raise XtirError(f"the enumeration has no primitive {name!r}{hint}")
    return tuple(
        n for n in known if (n != ("parallel" if target.is_gpu else "bind") if names is None else n in names)
    )


def _on_loop(
    sch: Schedule, loop: LoopRV, inner: Sequence[LoopRV], factors: Sequence[int]
) -> Iterator[tuple[Any, ...]]:
    op = sch.get(loop)
    extent = op.extent.constant
    if op.kind != "serial" or extent == 1:
        return
    yield from (("split", loop, [None, factor]) for factor in factors if extent is None or factor < extent)
    if inner and only_child(op) is sch.get(inner[0]):
        yield "fuse", loop, inner[0]
    yield from ((name, loop) for name in ("parallel", "vectorize"))
    yield from (("bind", loop, axis) for axis in _AXES)
    if extent is not None and extent <= _MOST_UNROLLED:
        yield "unroll", loop


def _on_block(
    sch: Schedule, block: SBlockRV, loops: Sequence[LoopRV], target: Target
) -> Iterator[tuple[Any, ...]]:
    op = sch.get(block)
    reads, writes = (stir.block_buffers(op, side) for side in ("reads", "writes"))
    scope = "shared" if target.is_gpu else "local"
    yield from (("cache_read", block, n, scope) for n, buffer in enumerate(reads) if buffer not in writes)
    yield from (("cache_write", block, n, "local") for n in range(len(writes)))
    yield from (("reorder", second, first) for first, second in itertools.combinations(loops, 2))
    if op.init is not None:
        steps = {variable for axis in op.axes if axis.kind == "R" for variable in axis.binding.vars}
        yield from (("rfactor", loop, -1) for loop in loops if sch.get(loop).var in steps)
        yield from (("decompose_reduction", block, loop) for loop in loops)
    for name, others in (
        ("compute_at", sch.get_consumers(block)),
        ("reverse_compute_at", sch.get_producers(block)),
    ):
        yield from ((name, block, loop) for other in others for loop in sch.get_loops(other))
        if others and name == "compute_at":
            yield "compute_inline", block


def moves_of(
    sch: Schedule, primitives: Collection[str], factors: Sequence[int], target: Target
) -> list[Move]:
    """`sch` receives the steps that find the handles."""

    def shown(argument: Any) -> str:
        return sch.get(argument).label if isinstance(argument, SBlockRV | LoopRV) else repr(argument)

    found: dict[tuple[Any, ...], Move] = {}
    for block in sch.get_child_blocks(sch.get_sblock("root")):
        loops = sch.get_loops(block)
        on_loops = (
            step for n, loop in enumerate(loops) for step in _on_loop(sch, loop, loops[n + 1 :], factors)
        )
        for name, *arguments in (*on_loops, *_on_block(sch, block, loops, target)):
            if name in primitives:
                key = (
                    name,
                    *(sch.get(a) if isinstance(a, SBlockRV | LoopRV) else repr(a) for a in arguments),
                )
                found.setdefault(
                    key, Move(name, tuple(arguments), f"{name}({', '.join(map(shown, arguments))})")
                )
    return list(found.values())
