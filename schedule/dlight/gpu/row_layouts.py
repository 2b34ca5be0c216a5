"""Chooses how the threads of a block share the rows of a reduction."""

from __future__ import annotations

from dataclasses import dataclass

from xtir.dialects.core import buffers
from xtir.dialects.index.integers import alignment_of, power_of_two
from xtir.dialects.tirx.intrinsics import WARP_SIZE
from xtir.passes.analysis.kernels import has_window
from xtir.schedule.dlight.gpu.decoding import CHUNK, Weights
from xtir.schedule.dlight.gpu.scheduler import (
    MULTIPROCESSORS,
    VECTOR_BYTES,
    GPUScheduler,
    main_input,
    ordered_steps,
    powers_of_two,
    step_along,
)
from xtir.schedule.dlight.strides import Walk, are_static, size_of

SHORTEST_SHARED = 16
PART = 1 << 13
"""The steps of a long row that one block takes."""
_FULL = MULTIPROCESSORS * 1024
"""The threads that keep a GPU busy."""
_ROUNDS = 4
_MOST_ROUNDS_IN_REGISTERS = 8
_SECTOR_BYTES = 32
_MOST_DECODED_ROWS = 4
_FEWEST_GROUPS = 4 * MULTIPROCESSORS
_FEW_SUMS = 8
_MOST_SUMS = 64
"""Of one thread that decodes."""
_MOST_FACTORS = 128
"""The elements of the batch that a thread multiplies in one round."""
_LONGEST_RUN = 32
_MOST_WORDS = 8
"""The rows of words that a thread loads in one round."""


@dataclass
class RowLayout:
    """`threads` share the steps of a row, `lanes` at a time, and a block has `rows` such groups."""

    threads: int = 1
    lanes: int = 1
    rows: int = 1
    along_rows: bool = False
    """Neighbouring threads take neighbouring steps, and not neighbouring rows."""
    columns: int = 1
    """How many neighbouring rows one thread takes."""
    in_registers: bool = False
    decodes: bool = False
    """A thread loads the weights of its `lanes` steps and `columns` rows at once."""

    @property
    def row_axis(self) -> str:
        return "threadIdx.y" if self.along_rows else "threadIdx.x"

    @property
    def step_axis(self) -> str:
        return "threadIdx.x" if self.along_rows else "threadIdx.y"


def _widest_vector(walk: Walk) -> int:
    return VECTOR_BYTES // max(
        buffers.dtype_of(access.buffer).bytes for access in walk.inputs or walk.accesses
    )


def lanes_if_aligned(stages: list[Walk]) -> int:
    """For rows of symbolic length: a vector of the largest inputs that the stages do not make themselves."""
    made = {write.buffer for stage in stages for write in stage.writes}
    reads = [(stage, read) for stage in stages for read in stage.inputs if read.buffer not in made]
    sizes = [(stage.footprint(read), buffers.dtype_of(read.buffer).bytes) for stage, read in reads]
    _, element_bytes = max(sizes, default=(0, VECTOR_BYTES))
    return VECTOR_BYTES // element_bytes


def _one_thread_a_row(scheduler: GPUScheduler, rows: int) -> RowLayout:
    usual = min(scheduler.usual_threads, max(power_of_two(rows), min(WARP_SIZE, scheduler.most_threads)))
    return RowLayout(rows=scheduler.factor("rows", usual, powers_of_two(WARP_SIZE, scheduler.most_threads)))


def _threads_along_rows(scheduler: GPUScheduler, walk: Walk, rows: int) -> RowLayout:
    steps = ordered_steps(walk)
    length = size_of(steps)
    lanes = 1
    if steps[-1].static:
        lanes = min(_widest_vector(walk), alignment_of(steps[-1].size))
    vectors = length / lanes
    threads = max(power_of_two(vectors / _ROUNDS), min(power_of_two(vectors), WARP_SIZE))
    if len(walk.inputs) > 1 and rows * WARP_SIZE >= _FULL:
        threads = min(threads, WARP_SIZE)  # a product keeps nothing, and so needs no barrier
    if rows * threads < _FULL:
        threads = max(threads, power_of_two(min(vectors, _FULL / max(rows, 1))))
    if rows >= MULTIPROCESSORS and length <= PART:
        threads = min(threads, scheduler.usual_threads)
    threads = min(threads, scheduler.most_threads)
    threads = scheduler.choose("threads", threads, powers_of_two(2, min(vectors, scheduler.most_threads)))
    together = min(max(scheduler.usual_threads // 2 // threads, 1), power_of_two(rows))
    together = scheduler.factor(
        "rows", together, powers_of_two(1, min(rows, scheduler.most_threads // threads))
    )
    fits = are_static(steps) and length <= threads * lanes * _MOST_ROUNDS_IN_REGISTERS
    in_registers = fits and scheduler.decide("in_registers", True)
    return RowLayout(threads, lanes, together, along_rows=True, in_registers=in_registers)


def _threads_across_rows(scheduler: GPUScheduler, walk: Walk, rows: int) -> RowLayout:
    main = main_input(walk)
    length = size_of(walk.steps)
    contiguous = [dim for dim in walk.free if dim.strides[main] == 1 and dim.static]
    columns = 1
    if contiguous:
        columns = min(
            _widest_vector(walk), alignment_of(contiguous[0].size), power_of_two(rows / 8 / MULTIPROCESSORS)
        )
    # A narrow block still reads whole sectors, and leaves enough blocks for all the multiprocessors.
    together = min(
        WARP_SIZE, max(power_of_two(rows / columns / MULTIPROCESSORS), 8), power_of_two(2 * rows - 1)
    )
    together = scheduler.choose("rows", together, powers_of_two(4, min(rows, 2 * WARP_SIZE)))
    threads = min(
        min(2 * scheduler.usual_threads, scheduler.most_threads) // together, power_of_two(length / 2)
    )
    threads = scheduler.choose(
        "threads", threads, powers_of_two(2, min(length / 2, scheduler.most_threads // together))
    )
    return RowLayout(threads, rows=together, columns=columns)


def _decoding_along_rows(scheduler: GPUScheduler, walk: Walk, weights: Weights, rows: int) -> RowLayout:
    """A thread takes a vector of words from each of several rows, which share their other operand."""
    length = size_of(walk.steps)
    lanes = min(VECTOR_BYTES // weights.word_bytes * weights.packing, alignment_of(length))
    vectors = length // lanes
    columns = min(
        _MOST_DECODED_ROWS, power_of_two(rows * vectors / _FULL), power_of_two(rows / _FEWEST_GROUPS)
    )
    columns = scheduler.choose("columns", columns, powers_of_two(1, _MOST_DECODED_ROWS))
    groups = max(rows // columns, 1)
    threads = max(min(power_of_two(2 * vectors - 1), WARP_SIZE), power_of_two(min(vectors, _FULL / groups)))
    threads = min(threads, scheduler.usual_threads)
    threads = scheduler.choose("threads", threads, powers_of_two(2, min(vectors, scheduler.usual_threads)))
    together = min(max(scheduler.usual_threads // 2 // threads, 1), power_of_two(groups))
    return RowLayout(threads, lanes, together, along_rows=True, columns=columns, decodes=True)


def _decoding_across_rows(
    scheduler: GPUScheduler, walk: Walk, weights: Weights, rows: int, bucket: int
) -> RowLayout:
    """A thread takes a vector of words, each of another row, for a run of steps that share their scales."""
    assert weights.columns is not None
    length = size_of(walk.steps)
    columns = 1
    if weights.columns.static:
        widest = VECTOR_BYTES // weights.word_bytes
        columns = min(widest, alignment_of(weights.columns.size), power_of_two(_MOST_SUMS / bucket))
    narrowest = _SECTOR_BYTES // (columns * weights.word_bytes)
    together = min(max(power_of_two(rows / columns / MULTIPROCESSORS), narrowest), WARP_SIZE)
    together = scheduler.choose("rows", together, powers_of_two(narrowest, WARP_SIZE))
    in_block = scheduler.usual_threads
    if columns * bucket <= _FEW_SUMS:  # their registers leave room for more threads
        in_block = min(2 * in_block, scheduler.most_threads)
    most = max(in_block // together, 1)
    lanes = min(_LONGEST_RUN, _MOST_WORDS * weights.packing, max(power_of_two(2 * length / most), CHUNK))
    lanes = min(lanes, power_of_two(_MOST_FACTORS / bucket))
    lanes = min(max(lanes, weights.packing), alignment_of(length))
    threads = min(most, power_of_two(2 * length / lanes - 1))
    threads = scheduler.choose("threads", threads, powers_of_two(2, min(length / lanes, most)))
    return RowLayout(threads, lanes, together, columns=columns, decodes=True)


def choose_layout(scheduler: GPUScheduler, walk: Walk, bucket: int, cooperate: bool) -> RowLayout:
    """A group of threads takes `bucket` rows that share their largest input."""
    rows = size_of(walk.free) // bucket
    if not cooperate or size_of(walk.steps) < SHORTEST_SHARED or walk.facts.updates is None:
        return _one_thread_a_row(scheduler, rows)
    weights = Weights.of(walk)
    if weights is not None and scheduler.most_threads >= WARP_SIZE:
        if weights.columns is None:
            return _decoding_along_rows(scheduler, walk, weights, rows)
        return _decoding_across_rows(scheduler, walk, weights, rows, bucket)
    is_contiguous = step_along(walk, main_input(walk), ordered_steps(walk)[-1]) == 1
    if is_contiguous and (not has_window(walk.block) or rows * 8 < _FULL):
        return _threads_along_rows(scheduler, walk, rows)
    if rows >= _FULL or has_window(walk.block) or scheduler.most_threads < 4 * WARP_SIZE:
        return _one_thread_a_row(scheduler, rows)
    return _threads_across_rows(scheduler, walk, rows)
