"""Steps and figures that rules for any target share."""

from __future__ import annotations

import itertools
import re
from collections.abc import Callable, Sequence

from xtir.dialects.index.integers import ceil_div, power_of_two
from xtir.dialects.sched.handles import LoopRV, SBlockRV
from xtir.dialects.support.errors import XtirError
from xtir.dialects.support.target import Target
from xtir.schedule.core.errors import ScheduleError
from xtir.schedule.core.schedule import Schedule
from xtir.schedule.dlight.analysis import SBlockInfo, number_or_view
from xtir.script.nodes.expressions import Expr
from xtir.script.nodes.statements import For

_USUAL_THREADS = 256


def _accepted(step: Callable[[SBlockRV], None], block: SBlockRV) -> bool:
    try:
        step(block)
    except ScheduleError:
        return False
    return True


def try_inline(sch: Schedule, blocks: Sequence[SBlockInfo]) -> list[SBlockInfo]:
    """Inline as many of `blocks` as can be, into consumers or else into producers. Returns the rest."""
    left = list(blocks)
    while True:
        steps = itertools.product((sch.compute_inline, sch.reverse_compute_inline), left)
        gone = next((block for step, block in steps if _accepted(step, block.block_rv)), None)
        if gone is None:
            return left
        left.remove(gone)


def try_inline_contiguous_spatial(sch: Schedule, block_infos: Sequence[SBlockInfo]) -> list[SBlockInfo]:
    """`try_inline` on each run of blocks that have spatial axes only."""
    left: list[SBlockInfo] = []
    for is_spatial, run in itertools.groupby(block_infos, SBlockInfo.is_injective):
        if is_spatial:
            left += try_inline(sch, list(run))
        else:
            left += run
    return left


def _reachable(
    sch: Schedule, block: SBlockRV, neighbours: Callable[[SBlockRV], list[SBlockRV]]
) -> list[SBlockRV]:
    """The neighbours of a block, theirs, and so on; each once, the nearest first."""
    found = {sch.op_of(block): block}
    pending = [block]
    for reached in pending:
        for other in neighbours(reached):
            if found.setdefault(sch.op_of(other), other) is other:
                pending.append(other)
    return pending[1:]


def _inline_reachable(
    sch: Schedule,
    block: SBlockRV,
    neighbours: Callable[[SBlockRV], list[SBlockRV]],
    steps: Sequence[Callable[[SBlockRV], None]],
) -> None:
    while True:
        accepted = [_accepted(step, other) for step in steps for other in _reachable(sch, block, neighbours)]
        if not any(accepted):
            return


def auto_inline_producers(sch: Schedule, block: SBlockRV) -> None:
    """Inline all that can be of the blocks that feed `block`, directly or not."""
    _inline_reachable(sch, block, sch.get_producers, [sch.compute_inline])


def auto_inline_consumers(sch: Schedule, block: SBlockRV) -> None:
    """Inline all that can be of the blocks that `block` feeds: into their consumers, or else producers."""
    _inline_reachable(sch, block, sch.get_consumers, [sch.compute_inline, sch.reverse_compute_inline])


def auto_inline_consumer_chain(sch: Schedule, block: SBlockRV) -> None:
    """As `auto_inline_consumers`, also for consumers that have other producers. None may be left."""
    with sch.transaction():
        auto_inline_consumers(sch, block)
        for consumer in sch.get_consumers(block):
            for producer in sch.get_producers(consumer):
                if sch.op_of(producer) is not sch.op_of(block):
                    auto_inline_producers(sch, producer)
                    _accepted(sch.compute_inline, producer)
        auto_inline_consumers(sch, block)
        for consumer in sch.get_consumers(block):
            sch.reverse_compute_inline(consumer)  # its refusal says why this one is left


def get_max_shared_memory_per_block(target: Target) -> int:
    if not target.is_gpu:
        raise XtirError(f"{target} has no shared memory")
    return target.max_shared_memory_per_block


def get_extent(sch: Schedule, loop_rv: LoopRV) -> int | Expr:
    return number_or_view(sch.get(loop_rv).extent)


def get_bytes(dtype: object) -> int:
    """The bytes that one value of a type such as "float16" or "int8x4" takes, rounded up."""
    found = re.fullmatch(r"bool|[a-z]+(\d+)(?:x(\d+))?", str(dtype))
    if found is None:
        raise XtirError(f"{str(dtype)!r} is not a data type")
    bits = int(found[1] or 8)
    lanes = int(found[2] or 1)
    return ceil_div(bits * lanes, 8)


def auto_vectorize(sch: Schedule, loop: LoopRV, max_vec: int) -> None:
    """Vectorize a loop, after splitting off `max_vec` iterations if it may have more."""
    extent = get_extent(sch, loop)
    if not isinstance(extent, int) or extent > max_vec:
        _, loop = sch.split(loop, [None, max_vec])
    sch.vectorize(loop)


def max_threads_per_block(target: Target) -> int:
    return target.max_num_threads if target.is_gpu else _USUAL_THREADS


get_max_threads_per_block = max_threads_per_block


def suggest_threads_per_block(
    target: Target, loops: Sequence[For], max_threads_for_dynamic_loop: int = 32
) -> list[int]:
    """A power of two for each loop. Loops of known length choose first, from the outermost on."""
    left = min(max_threads_per_block(target), 1024 if target.kind == "cuda" else 64)
    threads = [1] * len(loops)
    for number, loop in sorted(enumerate(loops), key=lambda item: bool(item[1].extent.terms)):
        length = max_threads_for_dynamic_loop if loop.extent.terms else loop.extent.offset
        threads[number] = power_of_two(min(length, left))
        left //= threads[number]
    return threads
