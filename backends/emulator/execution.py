"""Runs a launch. Each instruction runs for all the threads that have reached it, in many blocks at once."""

from __future__ import annotations

import math
from collections.abc import Sequence
from operator import attrgetter

import numpy as np

from xtir.backends.cuda.tensor_maps import TensorMap
from xtir.backends.emulator.bulk_copies import check_bulk_copies_finished
from xtir.backends.emulator.counters import KernelTraffic
from xtir.backends.emulator.floats import numpy_type
from xtir.backends.emulator.memory import CheckedMemory
from xtir.backends.emulator.program import BasicBlock, PreparedStep, Program
from xtir.backends.emulator.state import (
    FIRST_BUFFER_WINDOW,
    WINDOWS,
    Launch,
    State,
    window_address,
)
from xtir.backends.emulator.threads import Threads, both, padded_size
from xtir.dialects.executor.operations import Array
from xtir.dialects.support.errors import XtirError

_THREADS_AT_ONCE = 1 << 14
_SHARED_AT_ONCE = 1 << 21
"""Enough for NumPy to be efficient, and few enough for its arrays to stay in the cache."""
_LOCAL_AT_ONCE = 1 << 26
_PREDICATE = numpy_type("pred")


class _Execution:
    """Some blocks of a grid, from their start to their end."""

    def __init__(self, program: Program, state: State) -> None:
        self.state = state
        self.waiting: dict[BasicBlock, Array] = {program.entry: state.threads.exists}

    def run(self) -> None:
        while self.waiting:
            block, present = self._next()
            left = self.waiting.pop(block)
            if present is not left and (left := left & ~present).any():
                self.waiting[block] = left
            self._run_block(block, present)
        check_bulk_copies_finished(self.state)

    def _next(self) -> tuple[BasicBlock, Array]:
        """If every thread is held at a gate, the first go on, so that their instruction reports why."""
        blocks = sorted(self.waiting, key=attrgetter("rank"))
        for block in blocks:
            present = self.waiting[block]
            if block.gate is not None:
                present = block.gate(self.state, present)
            if present.any():
                return block, present
        return blocks[0], self.waiting[blocks[0]]

    def _run_block(self, block: BasicBlock, present: Array) -> None:
        state = self.state
        state.mask = None if present.all() else present
        state.others_wait = bool(self.waiting)
        for step in block.steps:
            if step.instruction.guard is None:
                self._run_step(step)
            else:
                self._run_guarded(step)
            for register in step.dead:
                state.registers.pop(register, None)
        if block.condition is None:
            self._go(block.following, present)
            return
        condition = state.read(block.condition, _PREDICATE)
        if len(condition) == 1:
            self._go(block.taken if condition[0] else block.following, present)
        else:
            self._go(block.taken, present & condition)
            self._go(block.following, present & ~condition)

    def _run_step(self, step: PreparedStep) -> None:
        if self.state.before_use is not None:
            self.state.before_use(step.instruction)
        step.action(self.state)

    def _run_guarded(self, step: PreparedStep) -> None:
        state = self.state
        outer = state.mask
        mask = both(state.each(step.instruction.guard, "pred"), outer)
        if not mask.any():
            return
        state.mask = None if mask.all() else mask
        state.is_guarded = True
        self._run_step(step)
        state.mask = outer
        state.is_guarded = False

    def _go(self, block: BasicBlock | None, threads: Array) -> None:
        if block is None or not threads.any():
            return
        if block in self.waiting:
            threads = threads | self.waiting[block]
        self.waiting[block] = threads


class Arguments:
    """Those of one launch, in the order of the kernel's parameters."""

    def __init__(self) -> None:
        self.values: list[int | TensorMap] = []
        self.memories: dict[int, CheckedMemory] = {}
        self.status: CheckedMemory | None = None

    def address_of(self, memory: CheckedMemory) -> int:
        """Give a buffer an address."""
        window = FIRST_BUFFER_WINDOW + len(self.memories)
        self.memories[window] = memory
        return window_address(window)


def _launch_of(program: Program, arguments: Arguments, shared_bytes: int, traffic: KernelTraffic) -> Launch:
    listing = program.listing
    if len(arguments.values) != len(listing.parameters):
        raise XtirError(f"the kernel takes {len(listing.parameters)} arguments, not {len(arguments.values)}")
    parameters = np.zeros(listing.sizes["param"], np.uint8)
    tensor_maps: dict[int, TensorMap] = {}
    for value, (_, offset, size) in zip(arguments.values, listing.parameters):
        if isinstance(value, TensorMap):
            tensor_maps[window_address(WINDOWS["param"]) + offset] = value
        else:
            parameters[offset : offset + size] = list((value % 256**size).to_bytes(size, "little"))
    statics = np.array(listing.data, np.uint8)
    memories = arguments.memories | {
        WINDOWS["param"]: CheckedMemory("param", "the parameters", parameters, len(parameters), False),
        WINDOWS["global"]: CheckedMemory("const", "the module's constants", statics, len(statics), False),
    }
    shared_bytes += listing.sizes["shared"]
    return Launch(traffic, shared_bytes, listing.sizes["local"], memories, tensor_maps, arguments.status)


def run_kernel(program: Program, sizes: Sequence[int], arguments: Arguments, traffic: KernelTraffic) -> None:
    """`sizes` are the grid, the block and the bytes of dynamic shared memory."""
    grid = sizes[:3]
    block = sizes[3:6]
    launch = _launch_of(program, arguments, sizes[6], traffic)
    together = min(
        _THREADS_AT_ONCE // padded_size(block),
        _SHARED_AT_ONCE // max(launch.shared_bytes, 1),
        _LOCAL_AT_ONCE // max(launch.local_bytes * padded_size(block), 1),
    )
    together = max(together, 1)
    blocks = range(math.prod(grid))
    with np.errstate(all="ignore"):
        for first in blocks[::together]:
            threads = Threads(grid, block, blocks[first : first + together])
            _Execution(program, State(launch, threads)).run()
