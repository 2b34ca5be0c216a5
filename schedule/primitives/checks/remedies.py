"""The remedies that name other steps. A refusal shows one only if those are accepted, or were taken."""

from __future__ import annotations

from collections.abc import Callable
from functools import partial

from xtir.dialects import stir
from xtir.dialects.sched.handles import LoopRV, SBlockRV
from xtir.schedule.core.errors import Remedy, describe
from xtir.schedule.core.lookups import loops_around
from xtir.schedule.core.trials import Trial

MOVES = (
    "compute_at", "reverse_compute_at", "merge", "decompose_reduction", "decompose_padding", "read_at",
    "write_at",
)  # fmt: skip
"""The steps after which blocks may share loops."""
RESHAPES = (
    "split",
    "fuse",
    "reorder",
    "loop_partition",
    "blockize",
    "transform_block_layout",
    "add_unit_loop",
    *MOVES,
)
"""Those after which a block's loops may differ from its axes."""


def earlier(text: str, *primitives: str) -> Remedy:
    """For advice to come before some steps, which the schedule must then have taken."""
    return Remedy(text, lambda trial: trial.took(primitives))


def with_arguments(text: str, changes: Callable[[Trial], dict[str, object]]) -> Remedy:
    return Remedy(text, lambda trial: trial.accepts(lambda: trial.retry(**changes(trial))))


def other_loop(text: str) -> Remedy:
    def works(trial: Trial) -> bool:
        if "loop" not in trial.op.PARAMETERS:
            return False
        return any(trial.accepts(partial(trial.retry, loop=loop)) for loop in trial.loops)

    return Remedy(text, works)


def _on_block(text: str, block: stir.BlockOp, works: Callable[[Trial, SBlockRV], bool]) -> Remedy:
    """The block of a refusal is a copy that is gone, so its name stands for it."""
    label = block.label
    return Remedy(text, lambda trial: (handle := trial.block(label)) is not None and works(trial, handle))


def move(block: stir.BlockOp) -> tuple[Remedy, ...]:
    """In place of inlining it."""

    def by(primitive: str) -> Remedy:
        def works(trial: Trial, handle: SBlockRV) -> bool:
            step = getattr(trial.sch, primitive)
            return any(trial.accepts(partial(step, handle, loop)) for loop in trial.loops)

        return _on_block(f"Move {describe(block)} with {primitive} instead.", block, works)

    return by("compute_at"), by("reverse_compute_at")


def move_first(block: stir.BlockOp, text: str) -> Remedy:
    def works(trial: Trial, handle: SBlockRV) -> bool:
        return any(
            trial.accepts(partial(trial.sch.compute_at, handle, loop), trial.retry) for loop in trial.loops
        )

    return _on_block(text, block, works)


def move_producer(block: stir.BlockOp) -> Remedy:
    def works(trial: Trial, handle: SBlockRV) -> bool:
        pairs = (
            (other, loop) for other in trial.sch.get_producers(handle) for loop in trial.sch.get_loops(handle)
        )
        return any(trial.accepts(partial(trial.sch.compute_at, *pair)) for pair in pairs)

    return _on_block("Move the producer with compute_at instead.", block, works)


def inline(block: stir.BlockOp) -> Remedy:
    text = f"Inline {describe(block)} with compute_inline instead."
    return _on_block(
        text, block, lambda trial, handle: trial.accepts(partial(trial.sch.compute_inline, handle))
    )


def fuse_epilogue(block: stir.BlockOp) -> Remedy:
    def works(trial: Trial, handle: SBlockRV) -> bool:
        step = trial.sch.fuse_reduction_epilogue
        return any(trial.accepts(partial(step, handle, other)) for other in trial.sch.get_consumers(handle))

    return _on_block("Fold the consumer into the reduction with fuse_reduction_epilogue.", block, works)


def _on_buffers(text: str, block: stir.BlockOp, access: str, step: str, retries: bool) -> Remedy:
    count = len(stir.block_buffers(block, access))

    def attempt(trial: Trial, handle: SBlockRV, number: int) -> None:
        if step == "reindex":
            trial.sch.reindex(handle, (access.removesuffix("s"), number))
        else:
            getattr(trial.sch, step)(handle, number, "global")

    def works(trial: Trial, handle: SBlockRV) -> bool:
        each = [partial(attempt, trial, handle, number) for number in range(count)]
        after = [trial.retry] if retries else []
        return any(trial.accepts(*steps, *after) for steps in (*([one] for one in each), each) if steps)

    return _on_block(text, block, works)


def cache_write_first(block: stir.BlockOp) -> Remedy:
    text = f"Give {describe(block)} a buffer of its own with cache_write first."
    return _on_buffers(text, block, "writes", "cache_write", retries=True)


def cache_read_first(block: stir.BlockOp) -> Remedy:
    return _on_buffers("Copy that input with cache_read first.", block, "reads", "cache_read", retries=True)


def reindex_first(block: stir.BlockOp) -> tuple[Remedy, ...]:
    text = "Give the buffer the block's own axes with reindex first."
    return tuple(_on_buffers(text, block, access, "reindex", retries=True) for access in ("reads", "writes"))


def cache_instead(block: stir.BlockOp, primitive: str, buffer: str) -> Remedy:
    def works(trial: Trial, handle: SBlockRV) -> bool:
        return trial.accepts(partial(getattr(trial.sch, primitive), handle, buffer, "global"))

    return _on_block(f"Use {primitive}.", block, works)


def reindex_cache_write(block: stir.BlockOp, buffer: str, axes: list[int]) -> Remedy:
    """`axes` are the numbers of those that index the buffer."""

    def works(trial: Trial, handle: SBlockRV) -> bool:
        step = trial.sch.reindex_cache_write
        return trial.accepts(
            lambda: step(handle, buffer, "global", lambda *all: [all[axis] for axis in axes])
        )

    return _on_block("Use reindex_cache_write, whose copy has the block's own loops.", block, works)


def decompose_first(block: stir.BlockOp) -> Remedy:
    def works(trial: Trial, handle: SBlockRV) -> bool:
        step = trial.sch.decompose_reduction
        return any(
            trial.accepts(partial(step, handle, loop), trial.retry) for loop in trial.sch.get_loops(handle)
        )

    return _on_block("Take the init out with decompose_reduction first.", block, works)


def _on_loop(text: str, step: Callable[[Trial], object]) -> Remedy:
    return Remedy(text, lambda trial: trial.accepts(partial(step, trial)))


RFACTOR = _on_loop(
    "Give each iteration its own partial result with rfactor.",
    lambda trial: trial.sch.rfactor(trial.argument("loop"), 0),
)
BIND_THREADS = with_arguments(
    "Bind the reduction to threadIdx.", lambda trial: {"thread_axis": "threadIdx.x"}
)
BLOCKIZE_LIST = _on_loop(
    "Pass a list of the blocks instead.", lambda trial: trial.sch.blockize(trial.blocks_under(trial.subject))
)
FUSE_NESTED = _on_loop("Use fuse for nested loops.", lambda trial: trial.sch.fuse(*_outermost_first(trial)))


def _caches_an_input(trial: Trial) -> bool:
    blocks = trial.blocks_under(trial.subject)
    if isinstance(trial.subject, stir.BlockOp):
        blocks.insert(0, trial.argument("block_or_loop"))
    steps = (
        partial(trial.sch.cache_read, block, number, "global") for block in blocks for number in range(4)
    )
    return any(trial.accepts(step, trial.retry) for step in steps)


def _outermost_first(trial: Trial) -> list[LoopRV]:
    return sorted(trial.argument("loops") or (), key=lambda loop: len(loops_around(trial.op_of(loop))))


CACHE_INPUT = Remedy("Copy the input with cache_read first.", _caches_an_input)
OUTERMOST_FIRST = with_arguments(
    "Pass the loops outermost first.", lambda trial: {"loops": _outermost_first(trial)}
)
